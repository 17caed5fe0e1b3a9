"""Spares the feed-forward layers' GELU its own pass over the widest tensor of a block."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vidbench.errors import Refusal
from vidbench.pipelines.target import Stage, Target
from vidbench.techniques.base import Technique, fast

if TYPE_CHECKING:
    from torch import nn


class FuseGelu(Technique):
    fields = ("fuse_gelu",)
    stage = Stage.KERNELS
    needs_family = True
    reads_weights = True
    tuning = (fast("fusion", fuse_gelu=True),)

    def stand_ins(self) -> dict[str, Any]:
        return {"fuse_gelu": False}

    def prepare(self, target: Target) -> None:
        from diffusers.models.activations import GELU

        from vidbench.layers.unpacking import require_plain_linears

        for activation, *_ in _feed_forwards(target.blocks):
            if not isinstance(activation, GELU) or activation.approximate != "tanh":
                raise Refusal("fuse_gelu needs the tanh form of GELU. Use --fuse_gelu false.")
            require_plain_linears("fuse_gelu", [activation.proj])

    def apply(self, target: Target) -> None:
        target.change_blocks(_fuse)


def _fuse(block: nn.Module) -> None:
    from vidbench.layers.fp8_linear import Fp8Linear
    from vidbench.layers.linear_gelu import LinearGelu

    for layers in _feed_forwards([block]):
        activation, last = layers[0], layers[2]
        if isinstance(last, Fp8Linear):
            # torch's FP8 product has no epilogue, but the next layer must read its whole input anyway.
            from vidbench.kernels.gelu_quantize import gelu_quantize

            layers[0], last.quantize = activation.proj, gelu_quantize
        else:
            layers[0] = LinearGelu(activation.proj)


def _feed_forwards(blocks: list[nn.Module]) -> list[Any]:
    """Each one's list of layers."""
    from diffusers.models.attention import FeedForward

    parts: list[Any] = [part for block in blocks for part in block.modules()]
    return [part.net for part in parts if isinstance(part, FeedForward)]
