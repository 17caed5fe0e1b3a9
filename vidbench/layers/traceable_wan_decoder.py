"""Keeps Wan's decoder in one graph. diffusers marks an empty cache slot with a string, and compares tensors with that.

torch 2.11 cannot trace the comparison. It gives the decoder up halfway through the warm-up, so the next decode, a timed
one, compiles its layers one by one.
"""

from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_wan import CACHE_T, WanResample
from torch import Tensor, nn


def make_wan_decoder_traceable(decoder: nn.Module) -> None:
    for name, module in list(decoder.named_modules()):
        if isinstance(module, WanResample) and module.mode == "upsample3d":
            decoder.set_submodule(name, _Upsampler(module))


class _Upsampler(nn.Module):
    """Frames of zeros take the place of the string. They are what the convolution would have padded with."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.stock = stock

    def forward(self, states: Tensor, feat_cache: list[Any], feat_idx: list[int]) -> Tensor:
        slot = feat_idx[0]
        feat_idx[0] += 1
        batch, channels, _, *frame_shape = states.shape
        if (past := feat_cache[slot]) is None:  # The first frame is not doubled, and later ones do not see it.
            feat_cache[slot] = states.new_zeros(batch, channels, CACHE_T, *frame_shape)
        else:
            feat_cache[slot] = torch.cat([past, states], dim=2)[:, :, -CACHE_T:].clone()
            states = torch.stack(self.stock.time_conv(states, past).chunk(2, dim=1), dim=3).flatten(2, 3)
        enlarged: Tensor = self.stock(states)
        return enlarged
