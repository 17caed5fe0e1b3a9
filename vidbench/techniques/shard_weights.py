"""Each rank holds its share of the blocks' weights, and gathers a block for its turn. It is torch's FSDP2."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

from vidbench.errors import Refusal
from vidbench.pipelines.target import Stage, Target
from vidbench.techniques.base import Option, Purpose, Technique
from vidbench.techniques.cudagraph import refuse_graphs

if TYPE_CHECKING:
    from torch import nn

    from vidbench.attention.mesh import Group


class ShardWeights(Technique):
    fields = ("shard_weights",)
    stage = Stage.PLACEMENT
    reads_weights = True
    tuning = (Option("sharding", Purpose.SAVES_MEMORY, {"shard_weights": True}, 2, ("denoise", "decode")),)

    def refuse_settings(self) -> None:
        settings = self.settings
        if settings.world_size == 1:
            raise Refusal("shard_weights needs several ranks. Add --ulysses_degree, or use --offload auto on one card.")
        refuse_graphs("shard_weights", settings)
        for name, off in (("offload", "none"), ("step_cache", "none"), ("layerwise_casting", False)):
            if getattr(settings, name) != off:
                raise Refusal(
                    f"shard_weights and {name} both take charge of the blocks. Use --{name} {str(off).lower()}."
                )
        if settings.compile_scope == "model":
            raise Refusal(
                "shard_weights acts between blocks, so only they can be compiled. Use --compile_scope blocks."
            )

    def apply(self, target: Target) -> None:
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        assert target.mesh is not None
        ranks = target.mesh.both_passes
        for transformer in target.transformers:
            blocks = target.family.blocks(transformer.requires_grad_(False))
            if ranks.members is None:
                for block in blocks:
                    _make_ready(block, target)
                    _as_if_sharded(block, ranks, target)
                continue
            mesh = DeviceMesh.from_group(ranks.members, target.device.type)
            whole = set(transformer.parameters()) - {weight for block in blocks for weight in block.parameters()}
            for block in blocks:
                _make_ready(block, target)
                fully_shard(block, mesh=mesh, reshard_after_forward=True)
                _return_freed_memory()
            # With no weights of its own. It lets each block be gathered while the one before it runs.
            fully_shard(transformer, mesh=mesh, ignored_params=whole)


def _make_ready(block: nn.Module, target: Target) -> None:
    from vidbench.pipelines.unread import read_weights

    read_weights(block, target.device)
    block.to(target.device)
    for step in target.put_off:
        step(block)
    block.requires_grad_(False)


def _return_freed_memory() -> None:
    """glibc keeps the holes that a block leaves between the shares. They can add up to more than the shares."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _as_if_sharded(block: nn.Module, ranks: Group, target: Target) -> None:
    """For a projection, which has no other ranks. This one's share stands in for theirs."""
    import torch

    weights = list(block.parameters())
    shapes = [weight.shape for weight in weights]
    shares = [one.data.flatten()[: -(-one.numel() // ranks.size)].to(target.device, copy=True) for one in weights]

    def gather(*_: object) -> None:
        for weight, share, shape in zip(weights, shares, shapes, strict=True):
            sizes = [share.nbytes] * ranks.size
            whole = ranks.send(share.view(torch.uint8), sizes, sizes, is_hidden=True).view(share.dtype)
            weight.data = whole[: shape.numel()].view(shape)

    def drop(*_: object) -> None:
        for weight, share in zip(weights, shares, strict=True):
            weight.data = share

    drop()
    block.register_forward_pre_hook(gather, prepend=True)
    block.register_forward_hook(drop, always_call=True)
