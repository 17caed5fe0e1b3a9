"""Wan's decoder spends half of its time copying between convolutions. These modules stand in for the ones that do.

Between modules, tensors keep diffusers' shape [batch, channels, frames, height, width], stored with the channels last.
"""

from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_wan import CACHE_T, DupUp3D, WanResample, WanResidualBlock
from torch import Tensor, nn
from torch.nn.functional import conv3d, pad

from vidbench.kernels.decoder import add_biased, norm_silu


def fuse_wan_decoder(decoder: Any) -> None:
    for name, module in list(decoder.named_modules()):
        if isinstance(module, WanResidualBlock):
            decoder.set_submodule(name, _ResidualBlock(module))
        elif isinstance(module, DupUp3D):
            decoder.set_submodule(name, _RepeatedShortcut(module))
        elif isinstance(module, WanResample):
            module.resample = _as_transposed(module.resample[1])
    decoder.norm_out, decoder.nonlinearity = _NormSilu(decoder.norm_out), nn.Identity()


def _channels_last(states: Tensor) -> Tensor:
    return states.movedim(1, -1).contiguous()


class _ResidualBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, states: Tensor, feat_cache: list[Any], feat_idx: list[int]) -> Tensor:
        block, slot = self.block, feat_idx[0]
        feat_idx[0] += 2
        hidden = _convolve(_channels_last(states), None, block.norm1, block.conv1, feat_cache, slot)
        hidden = _convolve(hidden, block.conv1.bias, block.norm2, block.conv2, feat_cache, slot + 1)
        if isinstance(block.conv_shortcut, nn.Identity):
            return add_biased(hidden, block.conv2.bias, _channels_last(states)).movedim(-1, 1)
        shortcut = _channels_last(conv3d(states, block.conv_shortcut.weight))
        return add_biased(hidden, block.conv2.bias + block.conv_shortcut.bias, shortcut).movedim(-1, 1)


def _convolve(states: Tensor, shift: Tensor | None, norm: Any, conv: Any, cache: list[Any], slot: int) -> Tensor:
    """The norm writes straight behind the frames kept from the last call. The bias is left to the next kernel."""
    batch, frames, *frame_shape = states.shape
    window = states.new_empty(batch, CACHE_T + frames, *frame_shape)
    window[:, :CACHE_T] = 0 if cache[slot] is None else cache[slot]
    for sample in range(batch):
        norm_silu(states[sample], shift, norm.gamma, window[sample, CACHE_T:])
    cache[slot] = window[:, -CACHE_T:]
    return _channels_last(conv3d(window.movedim(-1, 1), conv.weight, padding=(0, 1, 1)))


class _NormSilu(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.gamma = norm.gamma

    def forward(self, states: Tensor) -> Tensor:
        states = _channels_last(states)
        output = torch.empty_like(states)
        norm_silu(states, None, self.gamma, output)
        return output.movedim(-1, 1)


class _RepeatedShortcut(nn.Module):
    """Spreads each voxel's channels over the voxels that it becomes."""

    sources: Tensor

    def __init__(self, stock: Any) -> None:
        super().__init__()
        shape = (stock.out_channels, stock.factor_t, stock.factor_s, stock.factor_s)
        sources = torch.arange(stock.out_channels * stock.factor).view(shape) // stock.repeats
        self.register_buffer("sources", sources.movedim(0, -1).contiguous())

    def forward(self, states: Tensor, first_chunk: bool = False) -> Tensor:
        spread = states.movedim(1, -1)[..., self.sources]
        enlarged = spread.permute(0, 1, 4, 2, 5, 3, 6, 7).flatten(5, 6).flatten(3, 4).flatten(1, 2)
        return enlarged[:, len(self.sources) - 1 if first_chunk else 0 :].movedim(-1, 1)


def _as_transposed(conv: nn.Conv2d) -> nn.ConvTranspose2d:
    """After each pixel is doubled, a 3 × 3 kernel sees only 2 × 2 different ones. Their weights can be added up."""
    taps = pad(conv.weight.detach().flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
    summed = taps[..., :-1, :-1] + taps[..., 1:, :-1] + taps[..., :-1, 1:] + taps[..., 1:, 1:]
    transposed = nn.ConvTranspose2d(conv.in_channels, conv.out_channels, 4, stride=2, padding=1, device="meta")
    transposed.weight, transposed.bias = nn.Parameter(summed), conv.bias
    return transposed
