"""Copies queries, keys or values into the order of their blocks. The same pass takes their means, and quantises."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vidbench.kernels.blocks import PARTS
from vidbench.kernels.fp8 import FP8, LARGEST, LEAST_PEAK


class Tiles(NamedTuple):
    """`values` has one block after the other, head by head. `scales` restore each."""

    values: Tensor
    scales: Tensor

    def after(self, count: int) -> "Tiles":
        return Tiles(self.values[count:], self.scales[count:])


def empty_tiles(states: Tensor, blocks: int, size: int, in_fp8: bool) -> Tiles:
    batch, _, heads, head_size = states.shape
    values = states.new_empty(batch * heads * blocks, size, head_size, dtype=FP8 if in_fp8 else states.dtype)
    return Tiles(values, states.new_empty(len(values), dtype=torch.float32))


def pack(states: Tensor, order: Tensor, into: Tiles, centre: Tensor | None = None, transposed: bool = False) -> Tensor:
    """Takes [batch, tokens, heads, head size], less a `centre` for each head. Gives the means of the blocks' parts."""
    (batch, _, heads, head_size), size = states.shape, into.values.shape[1]
    means = states.new_empty(batch * heads, len(order) // size * PARTS, head_size)
    _pack_blocks[heads, len(order) // size, batch](
        *(states, order, centre, *into, means, *states.stride()),
        *(size, head_size, PARTS, LARGEST if into.values.dtype == FP8 else 0, LEAST_PEAK, transposed),
        num_warps=PARTS,  # With more, a mean is summed across warps, which takes as long as all the rest.
    )
    return means


@triton.jit
def _pack_blocks(
    states: tl.tensor,
    order: tl.tensor,
    centre: tl.tensor,
    tiles: tl.tensor,
    scales: tl.tensor,
    means: tl.tensor,
    sample_stride: tl.tensor,
    token_stride: tl.tensor,
    head_stride: tl.tensor,
    channel_stride: tl.tensor,
    size: tl.constexpr,
    head_size: tl.constexpr,
    parts: tl.constexpr,
    largest: tl.constexpr,
    least_peak: tl.constexpr,
    transposed: tl.constexpr,
) -> None:
    head, block, sample = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2).to(tl.int64)
    # For FP8's sake a thread would take 16 channels, in two loads that each waste half of what they fetch.
    channel = tl.max_contiguous(tl.arange(0, head_size), 8)[None, None, :]
    # With the parts side by side, a thread sums most of a mean by itself.
    part = tl.arange(0, parts)[:, None, None]
    place = part * (size // parts) + tl.arange(0, size // parts)[None, :, None]
    of_all_heads = sample * tl.num_programs(0) + head
    tile = of_all_heads * tl.num_programs(1) + block
    token = place
    if transposed:
        # Of 16 columns, a product's result gives a thread 0, 1, 8 and 9, and its next operand wants four in a row.
        token = place // 16 * 16 + place // 2 % 2 * 8 + place // 4 % 4 * 2 + place % 2
    row = tl.load(order + block * size + token)
    at = sample * sample_stride + head * head_stride + row * token_stride + channel * channel_stride
    if centre is None:
        values = tl.load(states + at, row >= 0, 0.0).to(tl.float32)
    else:
        # Padding is loaded as the centre, and so becomes zero.
        middle = tl.load(centre + of_all_heads * head_size + channel)
        values = (tl.load(states + at, row >= 0, middle) - middle).to(tl.float32)
    tl.store(means + (tile * parts + part) * head_size + channel, tl.sum(values, 1, keep_dims=True) / (size // parts))
    if largest > 0:
        scale = tl.maximum(tl.max(tl.abs(values)), least_peak) / largest
        values *= 1 / scale
        tl.store(scales + tile, scale)
    else:
        tl.store(scales + tile, 1.0)
    within = channel * size + place if transposed else place * head_size + channel
    tl.store(tiles + tile * size * head_size + within, values.to(tiles.dtype.element_ty))
