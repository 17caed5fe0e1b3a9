"""The models of which a diffusers pipeline is made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vidbench.errors import Refusal

if TYPE_CHECKING:
    from torch import nn

# diffusers builds these at run time, so a type checker knows nothing of their attributes.
Pipeline = Any
Transformer = Any

DENOISERS = ("transformer", "transformer_2", "unet")


def is_encoder(component: str) -> bool:
    return component.startswith(("text_encoder", "image_encoder"))


def transformers_of(pipeline: Pipeline) -> list[Transformer]:
    found = (getattr(pipeline, name, None) for name in DENOISERS)
    return [transformer for transformer in found if transformer is not None]


def models_of(pipeline: Pipeline) -> dict[str, nn.Module]:
    from torch import nn

    return {name: part for name, part in pipeline.components.items() if isinstance(part, nn.Module)}


def other_models_of(pipeline: Pipeline) -> dict[str, nn.Module]:
    """The encoders and the VAE."""
    return {name: part for name, part in models_of(pipeline).items() if name not in DENOISERS}


def require_plain_linears(setting: str, layers: list[Any]) -> None:
    """A technique that reads a layer's weights would leave out whatever else the layer does."""
    from torch import nn

    if odd := [layer for layer in layers if type(layer) is not nn.Linear]:
        raise Refusal(
            f"{setting} needs plain linear layers, and this pipeline has {type(odd[0]).__module__}."
            f"{type(odd[0]).__name__}. For a LoRA, call fuse_lora() and unload_lora_weights() first."
        )
