"""diffusers' tiled VAE. The tiles are blended, so the video is not quite stock's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from vidbench.settings.declaring import MEMORY, about
from vidbench.techniques.base import Option, Purpose, Stage, Technique

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target


class VaeTiling(Technique):
    vae_tiling: Annotated[bool, about(MEMORY, "Run the VAE on overlapping tiles.")] = False

    stage = Stage.SWITCHES
    part = "vae"
    tuning = (Option("vae_tiling", Purpose.SAVES_MEMORY, {"vae_tiling": True}, rank=3, frees=("decode",)),)

    def apply(self, target: Target) -> None:
        target.pipeline.vae.enable_tiling()
