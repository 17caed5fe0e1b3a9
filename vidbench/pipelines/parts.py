"""The models of which a diffusers pipeline is made."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

# diffusers builds these at run time, so a type checker knows nothing of their attributes.
Pipeline = Any
Transformer = Any

DENOISERS = ("transformer", "transformer_2", "unet")
SAFETY_CHECKER = "safety_checker"


def is_encoder(component: str) -> bool:
    return component.startswith(("text_encoder", "image_encoder", "prompt_enhancer"))


def transformers_of(pipeline: Pipeline) -> list[Transformer]:
    found = (getattr(pipeline, name, None) for name in DENOISERS)
    return [transformer for transformer in found if transformer is not None]


def models_of(pipeline: Pipeline) -> dict[str, nn.Module]:
    """A safety checker is not among them: its pipeline moves it to the card and back by itself."""
    from torch import nn

    return {
        name: part
        for name, part in pipeline.components.items()
        if isinstance(part, nn.Module) and name != SAFETY_CHECKER
    }


def other_models_of(pipeline: Pipeline) -> dict[str, nn.Module]:
    """The encoders, the VAE and whatever else it has."""
    return {name: part for name, part in models_of(pipeline).items() if name not in DENOISERS}


def fingerprint(pipeline: Pipeline, coarse: bool = False) -> str:
    """Of the last values of each of the transformers' weights. A `coarse` one is the same in any precision."""
    import torch

    from vidbench.pipelines.unread import values_of

    def end_of(weight: nn.Parameter) -> torch.Tensor:
        end = values_of(weight).detach().as_subclass(torch.Tensor).flatten()[-16:]
        return end.to("cpu", weight.dtype, copy=True).float()

    weights = [weight for one in transformers_of(pipeline) for weight in one.parameters()]
    ends = torch.cat([end_of(weight) for weight in weights])
    return hashlib.sha256((ends.bfloat16().float() if coarse else ends).numpy().tobytes()).hexdigest()


def is_modular(pipeline: Pipeline) -> bool:
    return hasattr(type(pipeline), "load_components")


def end_call(pipeline: Pipeline) -> None:
    """What a call does last, and one that was abandoned has not: it empties the step caches and ends an offload."""
    if not is_modular(pipeline):  # That one does so in any case.
        pipeline.maybe_free_model_hooks()
