"""Computes projections of the same input in one matrix product.

diffusers' own `fuse_qkv_projections` does nothing on some families and keeps the old weights on others. This changes
the layers and not the processor, so it works under any processor, and its gain is measured by itself.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from vidbench.pipelines.target import Stage, Target
from vidbench.techniques.base import Technique, fast

if TYPE_CHECKING:
    from torch import nn


class FuseQkv(Technique):
    fields = ("fuse_qkv",)
    stage = Stage.LAYERS
    needs_family = True
    reads_weights = True
    tuning = (fast("less_work", fuse_qkv=True),)

    def prepare(self, target: Target) -> None:
        from vidbench.layers.unpacking import require_plain_linears

        for attention, names in _groups(target):
            require_plain_linears("fuse_qkv", [getattr(attention, name) for name in names])

    def apply(self, target: Target) -> None:
        from vidbench.layers.fused_projections import fuse_group

        groups = _groups(target)

        def fuse(block: nn.Module) -> None:
            inside = set(block.modules())
            for attention, names in groups:
                if attention in inside:
                    fuse_group(attention, names)

        target.change_blocks(fuse)


def _groups(target: Target) -> list[tuple[nn.Module, tuple[str, ...]]]:
    return [group for one in target.transformers for group in target.known_family.projection_groups(one)]
