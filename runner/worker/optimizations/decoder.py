"""The settings of the VAE's decoder. The encoder stays as it is, so that the transformer's input does too."""

from typing import Any

import torch
from torch import Tensor, nn

from runner.settings.schema import Settings
from runner.worker.optimizations.decoder_strips import decode_within_budget
from runner.worker.optimizations.traceable_wan_decoder import make_wan_decoder_traceable

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def change_decoder(vae: Any, settings: Settings) -> None:
    if not hasattr(vae, "decoder"):
        raise ValueError(f"{type(vae).__name__} has no module named decoder, which the vae settings act on.")
    if settings.vae_fuse:
        from runner.worker.optimizations.fused_wan_decoder import fuse_wan_decoder

        fuse_wan_decoder(vae.decoder)
    if settings.vae_channels_last or settings.vae_fuse:
        _put_channels_last(vae.decoder)
    if settings.vae_compile:
        make_wan_decoder_traceable(vae.decoder)
        vae.decoder.forward = torch.compile(vae.decoder.forward, dynamic=False)
    if settings.vae_dtype != "stock":
        _compute_in(vae.decoder, getattr(torch, settings.vae_dtype), vae.dtype)
    if settings.vae_budget:
        decode_within_budget(vae, settings.vae_budget)


def _put_channels_last(decoder: nn.Module) -> None:
    """cuDNN computes in this layout, and otherwise converts before and after each convolution."""
    for layer in decoder.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.ConvTranspose2d | nn.ConvTranspose3d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=_CHANNELS_LAST[layer.weight.ndim])


def _compute_in(decoder: nn.Module, dtype: torch.dtype, outside: torch.dtype) -> None:
    """Casts no deeper than the arguments themselves: the lists among them are caches that the decoder fills."""
    forward = decoder.to(dtype).forward

    def cast(value: Any, to: torch.dtype) -> Any:
        return value.to(to) if isinstance(value, Tensor) and value.is_floating_point() else value

    def forward_in_dtype(*args: Any, **kwargs: Any) -> Any:
        output = forward(*(cast(one, dtype) for one in args), **{key: cast(one, dtype) for key, one in kwargs.items()})
        return tuple(cast(one, outside) for one in output) if isinstance(output, tuple) else cast(output, outside)

    decoder.forward = forward_in_dtype
