"""Copies queries, keys or values into the order of their blocks. The same pass takes their means, and quantises."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vidbench.attention.blocks import PARTS
from vidbench.kernels.fp8 import FP8, LARGEST, LEAST_PEAK


class Packed(NamedTuple):
    """`tiles` has one block under the other, head by head. `scales` restore each. `means` are of their parts."""

    tiles: Tensor
    scales: Tensor
    means: Tensor


def pack(
    states: Tensor, order: Tensor, size: int, in_fp8: bool, centre: Tensor | None = None, transposed: bool = False
) -> Packed:
    """Takes [batch, tokens, heads, head size], and a `centre` of [batch, heads, head size] to take off."""
    batch, _, heads, head_size = states.shape
    blocks, tile = len(order) // size, (head_size, size) if transposed else (size, head_size)
    packed = Packed(
        states.new_empty(batch * heads * blocks * tile[0], tile[1], dtype=FP8 if in_fp8 else states.dtype),
        states.new_empty(batch * heads, blocks, dtype=torch.float32),
        states.new_empty(batch * heads, blocks * PARTS, head_size),
    )
    largest = LARGEST if in_fp8 else 0
    _pack_blocks[blocks, heads, batch](
        states,
        order,
        centre,
        *packed,
        *states.stride(),
        size,
        head_size,
        PARTS,
        largest,
        LEAST_PEAK,
        transposed,
        num_warps=8,
    )
    return packed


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
    block, head, sample = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    place, channel = tl.arange(0, size)[:, None], tl.arange(0, head_size)[None, :]
    of_all_heads = sample * tl.num_programs(1) + head
    tile = of_all_heads * tl.num_programs(0) + block
    row = tl.load(order + block * size + place)
    at = sample * sample_stride + head * head_stride + row * token_stride + channel * channel_stride
    values = tl.load(states + at, row >= 0, 0.0).to(tl.float32)
    if centre is not None:
        values = tl.where(row >= 0, values - tl.load(centre + of_all_heads * head_size + channel), 0.0)
    of_parts = tl.sum(values.reshape(parts, size // parts, head_size), 1) / (size // parts)
    tl.store(means + (tile * parts + tl.arange(0, parts)[:, None]) * head_size + channel, of_parts)
    if largest > 0:
        scale = tl.maximum(tl.max(tl.abs(values)), least_peak) / largest
        values *= 1 / scale
        tl.store(scales + tile, scale)
    else:
        tl.store(scales + tile, 1.0)
    within = channel * size + place if transposed else place * head_size + channel
    tl.store(tiles + tile * size * head_size + within, values.to(tiles.dtype.element_ty))
