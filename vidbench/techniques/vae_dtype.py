"""Runs the decoder in another precision. The encoder stays as it is, so that the transformer's input does too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from vidbench.settings.declaring import MEMORY, about
from vidbench.techniques.base import Loss, Stage, Technique, fast, idle

if TYPE_CHECKING:
    import torch

    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model


# 40 dB. It also holds where the stock decoder computes in bfloat16.
BFLOAT16_DECODE_LIMIT = 0.01


class VaeDtype(Technique):
    vae_dtype: Annotated[
        Literal["stock", "float32", "float16", "bfloat16"],
        about(MEMORY, "Precision of the VAE's decoder. Going down to `bfloat16` is lossy."),
    ] = "stock"

    stage = Stage.PRECISION
    part = "decoder"
    tuning = (fast("decoder", vae_dtype="float16"),)

    def loss(self, model: Model | None) -> Loss | None:
        is_coarser = self.vae_dtype == "bfloat16" and (model is None or model.vae_dtype(self.settings) != "bfloat16")
        return Loss("vae_dtype", decode=BFLOAT16_DECODE_LIMIT) if is_coarser else None

    def notices(self, model: Model) -> Iterator[str]:
        if self.vae_dtype == model.vae_dtype(self.settings):
            yield idle("vae_dtype", f"{model.title} decodes in {self.vae_dtype} already")

    def apply(self, target: Target) -> None:
        """Casts no deeper than the arguments themselves: the lists among them are caches that the decoder fills."""
        import torch

        vae = target.pipeline.vae
        inside, outside = getattr(torch, self.vae_dtype), vae.dtype
        forward = vae.decoder.to(inside).forward

        def cast(value: Any, to: torch.dtype) -> Any:
            return value.to(to) if isinstance(value, torch.Tensor) and value.is_floating_point() else value

        def forward_in_dtype(*args: Any, **kwargs: Any) -> Any:
            named = {key: cast(one, inside) for key, one in kwargs.items()}
            output = forward(*(cast(one, inside) for one in args), **named)
            return tuple(cast(one, outside) for one in output) if isinstance(output, tuple) else cast(output, outside)

        vae.decoder.forward = forward_in_dtype
