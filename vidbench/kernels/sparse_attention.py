"""Flash attention over a ranking of key blocks, in 16 bits or in FP8."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad
from triton.tools.tensor_descriptor import TensorDescriptor

from vidbench.attention.blocks import PARTS, Blocks, dropped_blocks, rank_blocks
from vidbench.kernels.block_packing import Packed, pack

# Any centre gives the same attention, so a sample of the tokens is enough to find one.
_CENTRE_FROM_EVERY = 61
# Tuning skips those that a card has too little shared memory for. Triton's interpreter cannot time them.
_CONFIGS = [triton.Config({}, num_warps=8, num_stages=stages) for stages in (2, 3, 4, 1)]


def attend(
    query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, corrects: bool, in_fp8: bool
) -> tuple[Tensor, Tensor]:
    """Takes and gives what `attend_sparsely` does."""
    (batch, tokens, heads, head_size), size = query.shape, blocks.size
    key_centre, value_centre = (
        one[:, ::_CENTRE_FROM_EVERY].mean(1, dtype=torch.float32).contiguous() if in_fp8 else None
        for one in (key, value)
    )
    queries, keys = pack(query, blocks.order, size, in_fp8), pack(key, blocks.order, size, in_fp8, key_centre)
    # Hopper multiplies FP8 only along rows, which for the values are the tokens.
    values = pack(value, blocks.order, size, in_fp8, value_centre, transposed=in_fp8)
    ranking = rank_blocks(queries.means, keys.means, blocks)

    mean_keys, mean_values, dropped, mean_blocks = keys, values, None, math.ceil(len(blocks) / size)
    if corrects:
        spare = mean_blocks * size - len(blocks)
        order = pad(torch.arange(len(blocks), device=query.device), (0, spare), value=-1)
        of_keys, of_values = (
            one.means.view(batch, heads, -1, PARTS, head_size).mean(3).transpose(1, 2) for one in (keys, values)
        )
        mean_keys, mean_values = pack(of_keys, order, size, in_fp8), pack(of_values, order, size, in_fp8, None, in_fp8)
        dropped = pad(dropped_blocks(ranking, blocks), (0, spare))

    def arguments(packed: Packed) -> tuple[TensorDescriptor, Tensor]:
        width = packed.tiles.shape[1]
        return TensorDescriptor.from_tensor(packed.tiles, [size * head_size // width, width]), packed.scales

    output = query.new_empty(query.shape)
    _attend_to_blocks[len(blocks), heads, batch](
        *(one for packed in (queries, keys, values, mean_keys, mean_values) for one in arguments(packed)),
        *(ranking, dropped, blocks.order, value_centre, output),
        *(tokens, blocks.kept, blocks.dense_queries, mean_blocks, math.log2(math.e) / math.sqrt(head_size)),
        size=size,
        head_size=head_size,
        in_fp8=in_fp8,
    )
    return output, ranking


@triton.autotune(_CONFIGS if torch.cuda.is_available() else _CONFIGS[:1], key=["size", "head_size", "in_fp8"])
@triton.jit
def _attend_to_blocks(
    query_tiles: tl.tensor,
    query_scales: tl.tensor,
    key_tiles: tl.tensor,
    key_scales: tl.tensor,
    value_tiles: tl.tensor,
    value_scales: tl.tensor,
    mean_key_tiles: tl.tensor,
    mean_key_scales: tl.tensor,
    mean_value_tiles: tl.tensor,
    mean_value_scales: tl.tensor,
    ranking: tl.tensor,
    dropped: tl.tensor,
    order: tl.tensor,
    value_centre: tl.tensor,
    output: tl.tensor,
    tokens: tl.tensor,
    kept: tl.tensor,
    dense_queries: tl.tensor,
    mean_blocks: tl.tensor,
    scale: tl.tensor,
    size: tl.constexpr,
    head_size: tl.constexpr,
    in_fp8: tl.constexpr,
) -> None:
    block, head, sample, blocks = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(0)
    of_all_heads, place = sample * tl.num_programs(1) + head, tl.arange(0, size)
    own = of_all_heads * blocks + block
    query, scale = query_tiles.load([own * size, 0]), scale * tl.load(query_scales + own)
    ranking += own.to(tl.int64) * blocks
    sums, total = tl.zeros((size, head_size), tl.float32), tl.zeros((size,), tl.float32)
    peak, unit = tl.full((size,), float("-inf"), tl.float32), tl.full((), 1.0, tl.float32)

    # A block with padding is ranked first, so only the first pays for a mask.
    first = tl.load(ranking).to(tl.int32)
    tile = of_all_heads * blocks + first
    scores = tl.dot(query, key_tiles.load([tile * size, 0]).T) * (scale * tl.load(key_scales + tile))
    scores = tl.where(tl.load(order + first * size + place)[None, :] >= 0, scores, float("-inf"))
    sums, total, peak, unit = _add(sums, total, peak, unit, scores, 1.0, value_tiles, value_scales, tile, in_fp8)
    for rank in range(1, tl.where(block < dense_queries, blocks, kept)):
        tile = of_all_heads * blocks + tl.load(ranking + rank).to(tl.int32)
        scores, factor = tl.dot(query, key_tiles.load([tile * size, 0]).T), scale * tl.load(key_scales + tile)
        sums, total, peak, unit = _add(sums, total, peak, unit, scores, factor, value_tiles, value_scales, tile, in_fp8)
    if dropped is not None:
        for index in tl.range(mean_blocks, num_stages=1):
            tile = of_all_heads * mean_blocks + index
            counts = tl.load(dropped + (own.to(tl.int64) * mean_blocks + index) * size + place)
            scores = tl.dot(query, mean_key_tiles.load([tile * size, 0]).T) * (scale * tl.load(mean_key_scales + tile))
            scores += tl.where(counts, tl.log2(tl.full((size,), size, tl.float32)), float("-inf"))[None, :]
            sums, total, peak, unit = _add(
                sums, total, peak, unit, scores, 1.0, mean_value_tiles, mean_value_scales, tile, in_fp8
            )

    row, channel = tl.load(order + block * size + place)[:, None], tl.arange(0, head_size)[None, :]
    attended = sums * (unit / total)[:, None]
    if value_centre is not None:
        attended += tl.load(value_centre + of_all_heads * head_size + channel)
    at = ((sample.to(tl.int64) * tokens + row) * tl.num_programs(1) + head) * head_size + channel
    tl.store(output + at, attended.to(output.dtype.element_ty), row >= 0)


@triton.jit
def _add(
    sums: tl.tensor,
    total: tl.tensor,
    peak: tl.tensor,
    unit: tl.tensor,
    scores: tl.tensor,
    factor: tl.tensor,
    value_tiles: tl.tensor,
    value_scales: tl.tensor,
    tile: tl.tensor,
    in_fp8: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """One step of the running softmax, in base 2. `sums` are in the `unit` of the last block's values."""
    new_peak, new_unit = tl.maximum(peak, tl.max(scores, 1) * factor), tl.load(value_scales + tile)
    # Weights go up to 256 and not to 1, or FP8 would round the small ones to zero.
    weights, decay = tl.exp2(scores * factor - (new_peak - 8)[:, None]), tl.exp2(peak - new_peak)
    value = value_tiles.load([tile * value_tiles.block_shape[0], 0])
    if in_fp8:
        value = value.T
    sums = tl.dot(weights.to(value.dtype), value, sums * (decay * (unit / new_unit))[:, None])
    return sums, total * decay + tl.sum(weights, 1), new_peak, new_unit
