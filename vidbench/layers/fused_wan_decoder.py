"""Wan's decoder without the copies between its convolutions, and with fewer products in the large ones.

Between modules, tensors keep diffusers' shape [batch, channels, frames, height, width], stored with the channels last.
"""

import functools
from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_wan import CACHE_T, WanResample, WanResidualBlock, WanResidualUpBlock
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv3d, pad

from vidbench.kernels.decoder import add_shortcut, mix, norm_silu
from vidbench.layers.winograd import POINTS, TAPS, mixes_for

# Of the channels, for the tensor cores.
_ALIGNMENT = 8


def fuse_wan_decoder(decoder: Any) -> None:
    for name, module in list(decoder.named_modules()):
        if isinstance(module, WanResidualBlock):
            decoder.set_submodule(name, _ResidualBlock(module))
        elif isinstance(module, WanResample):
            module.resample = _as_transposed(module.resample[1])
    for place, block in enumerate(decoder.up_blocks):
        if isinstance(block, WanResidualUpBlock):
            decoder.up_blocks[place] = _UpBlock(block)
    decoder.norm_out, decoder.nonlinearity = _NormSilu(decoder.norm_out), nn.Identity()
    decoder.conv_out = _Head(decoder.conv_out)


def _channels_last(states: Tensor) -> Tensor:
    return states.movedim(1, -1).contiguous()


class _ResidualBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, states: Tensor, feat_cache: list[Any], feat_idx: list[int]) -> Tensor:
        block, slot = self.block, feat_idx[0]
        feat_idx[0] += 2
        hidden = _convolve(states.movedim(1, -1), block.norm1, block.conv1, feat_cache, slot, block.conv1.bias)
        bias = block.conv2.bias
        if not isinstance(block.conv_shortcut, nn.Identity):
            states, bias = conv3d(states, block.conv_shortcut.weight), bias + block.conv_shortcut.bias
        hidden = _convolve(hidden, block.norm2, block.conv2, feat_cache, slot + 1, bias, states.movedim(1, -1))
        return hidden.movedim(-1, 1)


def _convolve(
    states: Tensor, norm: Any, conv: Any, cache: list[Any], slot: int, bias: Tensor, shortcut: Tensor | None = None
) -> Tensor:
    batch, frames, height, width, channels = states.shape
    before = states.new_zeros(batch, CACHE_T, height, width, channels) if cache[slot] is None else cache[slot]
    output = states.new_empty(batch, frames, height, width, conv.out_channels)
    # bfloat16 has no precision to spare.
    if frames not in POINTS or states.dtype == torch.bfloat16:
        window, cache[slot] = norm_silu(states, norm.gamma, before, _unmixed(frames + CACHE_T, states.device))
        products = _channels_last(conv3d(window.movedim(-1, 1), conv.weight, padding=(0, 1, 1)))
        return mix(products.unbind(1), _unmixed(frames, states.device), output, bias, shortcut)
    mixes, taps = mixes_for(frames, states.device), _channels_last(conv.weight)
    window, cache[slot] = norm_silu(states, norm.gamma, before, mixes.frames)
    weights = taps.new_empty(len(mixes.taps), *taps[:, 0].shape)
    mix(taps.unbind(1), mixes.taps, weights.transpose(0, 1))
    by_frame = [
        _channels_last(conv2d(frame.movedim(-1, 1), weight.movedim(-1, 1), padding=1))
        for frame, weight in zip(window.unbind(1), weights, strict=True)
    ]
    return mix(by_frame, mixes.products, output, bias, shortcut)


@functools.cache
def _unmixed(frames: int, device: torch.device) -> Tensor:
    return torch.eye(frames, dtype=torch.float32, device=device)


class _NormSilu(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.gamma = norm.gamma

    def forward(self, states: Tensor) -> Tensor:
        states = states.movedim(1, -1)
        return norm_silu(states, self.gamma, states[:, :0], _unmixed(states.shape[1], states.device))[0].movedim(-1, 1)


class _UpBlock(nn.Module):
    """Wan 2.2's, which has a shortcut around it."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.resnets, self.upsampler = block.resnets, block.upsampler
        if self.upsampler is not None:
            self.bias, self.upsampler.resample.bias = self.upsampler.resample.bias, None
            self.frames_each = block.avg_shortcut.factor_t

    def forward(self, states: Tensor, feat_cache: list[Any], feat_idx: list[int], first_chunk: bool = False) -> Tensor:
        hidden = states
        for resnet in self.resnets:
            hidden = resnet(hidden, feat_cache=feat_cache, feat_idx=feat_idx)
        if self.upsampler is None:
            return hidden
        enlarged = _channels_last(self.upsampler(hidden, feat_cache=feat_cache, feat_idx=feat_idx))
        add_shortcut(enlarged, self.bias, states.movedim(1, -1), self.frames_each)
        return enlarged.movedim(-1, 1)


class _Head(nn.Module):
    """cuDNN is slow for so few channels. Here each tap in time has channels of its own, which are then added up."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        weight = conv.weight.detach().movedim(2, 0).flatten(0, 1)
        self.by_tap = nn.Conv2d(conv.in_channels, len(weight), 3, padding=1, bias=False, device="meta")
        self.by_tap.weight = nn.Parameter(pad(weight, (0, 0, 0, 0, 0, 0, 0, -len(weight) % _ALIGNMENT)))
        self.bias = conv.bias

    def forward(self, states: Tensor, before: Tensor | None) -> Tensor:
        (batch, _, frames, *_), channels = states.shape, len(self.bias)
        given = [one.transpose(1, 2).flatten(0, 1) for one in (before, states) if one is not None]
        products = torch.cat([self.by_tap(one).unflatten(0, (batch, -1)) for one in given], 1)
        window = pad(products, (0, 0, 0, 0, 0, 0, frames + CACHE_T - products.shape[1], 0)).split(channels, 2)
        total: Tensor = self.bias.float()[:, None, None]
        for tap in range(TAPS):
            total = total + window[tap][:, tap : tap + frames]
        return total.to(states.dtype).transpose(1, 2)


def _as_transposed(conv: nn.Conv2d) -> nn.ConvTranspose2d:
    """After each pixel is doubled, a 3 × 3 kernel sees only 2 × 2 different ones. Their weights can be added up."""
    taps = pad(conv.weight.detach().flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
    summed = taps[..., :-1, :-1] + taps[..., 1:, :-1] + taps[..., :-1, 1:] + taps[..., 1:, 1:]
    transposed = nn.ConvTranspose2d(conv.in_channels, conv.out_channels, 4, stride=2, padding=1, device="meta")
    transposed.weight, transposed.bias = nn.Parameter(summed), conv.bias
    return transposed
