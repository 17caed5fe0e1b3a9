"""Gives the norms of queries and keys a Triton kernel, which applies the rotary embedding too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from vidbench.settings.declaring import ATTENTION, about
from vidbench.techniques.base import Stage, Technique, fast

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model


class FuseQkNorm(Technique):
    fuse_qk_norm: Annotated[bool, about(ATTENTION, "Normalise and rotate queries and keys in one Triton kernel.")] = (
        False
    )

    stage = Stage.KERNELS
    needs_family = True
    tuning = (fast("fusion", fuse_qk_norm=True),)

    def stand_ins(self) -> dict[str, Any]:
        return {"fuse_qk_norm": False}

    def needs_own_processors(self, model: Model) -> bool:
        return True

    def apply(self, target: Target) -> None:
        from vidbench.layers.fused_norm import fuse_norms

        for transformer in target.transformers:
            for attention in target.family.video_attentions(transformer):
                fuse_norms(attention)
