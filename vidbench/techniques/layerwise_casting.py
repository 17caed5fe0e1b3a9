"""diffusers' layerwise casting: each layer's weights rest in FP8, and are cast up while it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from vidbench.settings.declaring import MEMORY, about
from vidbench.techniques.base import Loss, Stage, Technique
from vidbench.techniques.cudagraph import refuse_graphs

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model


class LayerwiseCasting(Technique):
    layerwise_casting: Annotated[bool, about(MEMORY, "Store weights in FP8, and compute in `dtype`. Lossy.")] = False

    stage = Stage.PRECISION
    reads_weights = True

    def loss(self, model: Model | None) -> Loss:
        return Loss("layerwise_casting", output=0.3, attention=0.5)

    def refuse_settings(self) -> None:
        refuse_graphs("layerwise_casting", self.settings)

    def apply(self, target: Target) -> None:
        import torch

        for transformer in target.transformers:
            transformer.enable_layerwise_casting(torch.float8_e4m3fn, getattr(torch, self.settings.dtype))
