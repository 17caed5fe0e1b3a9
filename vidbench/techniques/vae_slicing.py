"""diffusers' sliced VAE."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from vidbench.settings.declaring import MEMORY, about
from vidbench.techniques.base import Stage, Technique

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target


class VaeSlicing(Technique):
    vae_slicing: Annotated[bool, about(MEMORY, "Run the VAE on one video of a batch at a time.")] = False

    stage = Stage.SWITCHES
    part = "vae"

    def apply(self, target: Target) -> None:
        target.pipeline.vae.enable_slicing()
