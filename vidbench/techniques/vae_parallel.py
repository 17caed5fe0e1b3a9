"""Shares Wan's decode out over all ranks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from vidbench.errors import Refusal
from vidbench.settings.declaring import PARALLEL, Dependency, about
from vidbench.techniques.base import Stage, Technique, fast, idle

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model


class VaeParallel(Technique):
    vae_parallel: Annotated[bool, about(PARALLEL, "All ranks decode the video together. For Wan's VAE. Exact.")] = False

    stage = Stage.PLACEMENT
    part = "decoder"
    needs_family = True
    # The first two cut the video in other ways, and a compiled decoder would not see the borders traded.
    dependencies = tuple(
        Dependency(name, bool, ("vae_parallel",)) for name in ("vae_tiling", "vae_budget", "vae_compile")
    )
    tuning = (fast("decoder", vae_parallel=True),)

    def refuse_model(self, model: Model) -> None:
        if not model.traits.has_wan_vae:
            raise Refusal(f"vae_parallel is for Wan's VAE, and {model.title} has another. Use --vae_parallel false.")

    def notices(self, model: Model) -> Iterator[str]:
        if self.settings.world_size == 1:
            yield idle("vae_parallel", "There is one rank")

    def apply(self, target: Target) -> None:
        from vidbench.layers.parallel_decoder import across_ranks

        if target.mesh:
            vae = target.pipeline.vae
            vae.decode = across_ranks(vae, vae.decode, target.mesh.both_passes)
