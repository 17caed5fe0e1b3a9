"""Flash attention over a ranking of key blocks, in 16 bits or in FP8."""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad
from triton.tools.tensor_descriptor import TensorDescriptor

from vidbench.kernels.block_packing import Tiles, empty_tiles, pack
from vidbench.kernels.block_ranking import rank_blocks
from vidbench.kernels.blocks import PARTS, Blocks, dropped_blocks

# Any centre gives the same attention, so a sample of the tokens is enough to find one.
_CENTRE_FROM_EVERY = 61
# In FP8 the softmax takes as long as the products. Small programs share a multiprocessor, and so overlap the two.
_FP8_ROWS = 64
# Tuning skips those that a card has too little shared memory for.
CONFIGS = [
    triton.Config({}, num_warps=warps, num_stages=stages, maxnreg=registers)
    for warps, registers in ((4, 168), (8, None))  # Within 168, three small programs share a multiprocessor.
    for stages in (2, 3, 1)
]


def attend(
    query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, corrects: bool, in_fp8: bool
) -> tuple[Tensor, Tensor]:
    """Takes and gives what `attend_sparsely` does."""
    (batch, tokens, heads, head_size), size = query.shape, blocks.size
    key_centre, value_centre = (
        one[:, ::_CENTRE_FROM_EVERY].mean(1).contiguous() if in_fp8 else None for one in (key, value)
    )
    mean_blocks = math.ceil(len(blocks) / size) if corrects else 0
    query_tiles = empty_tiles(query, len(blocks), size, in_fp8)
    # The blocks' means come after the blocks, so that one loop goes through both.
    key_tiles, value_tiles = (empty_tiles(one, len(blocks) + mean_blocks, size, in_fp8) for one in (key, value))
    query_means, key_means = pack(query, blocks.order, query_tiles), pack(key, blocks.order, key_tiles, key_centre)
    # Hopper multiplies FP8 only along rows, which for the values are the tokens.
    value_means = pack(value, blocks.order, value_tiles, value_centre, transposed=in_fp8)
    ranking, dropped = rank_blocks(query_means, key_means, blocks), None
    if corrects:
        spare = mean_blocks * size - len(blocks)
        order = pad(torch.arange(len(blocks), device=query.device), (0, spare), value=-1)
        dropped = pad(dropped_blocks(ranking, blocks), (0, spare))
        for of_parts, tiles, transposed in ((key_means, key_tiles, False), (value_means, value_tiles, in_fp8)):
            means = of_parts.view(batch, heads, -1, PARTS, head_size).mean(3).transpose(1, 2)
            pack(means, order, tiles.after(batch * heads * len(blocks)), None, transposed)

    rows, output = min(size, _FP8_ROWS) if in_fp8 else size, query.new_empty(query.shape)
    value_shape = [head_size, size] if in_fp8 else [size, head_size]
    described = partial(_described, has_tile_copies(query.device))
    _attend_to_blocks[len(blocks.order) // rows, heads, batch](
        *described(query_tiles, [rows, head_size]),
        *described(key_tiles, [size, head_size]),
        *described(value_tiles, value_shape),
        *(ranking, dropped, blocks.order, value_centre, output),
        *(tokens, blocks.kept, blocks.dense_queries, mean_blocks, math.log2(math.e) / math.sqrt(head_size)),
        rows=rows,
        size=size,
        head_size=head_size,
        in_fp8=in_fp8,
    )
    return output, ranking


def has_tile_copies(device: torch.device) -> bool:
    """Before Hopper, Triton would load what a descriptor names one value at a time."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 9


def _described(as_descriptor: bool, tiles: Tiles, shape: list[int]) -> tuple[TensorDescriptor | Tensor, Tensor]:
    values = tiles.values.view(-1, shape[1])
    return TensorDescriptor.from_tensor(values, shape) if as_descriptor else values, tiles.scales


@triton.jit
def _tile(tiles: tl.tensor, first_row: tl.tensor, rows: tl.constexpr, columns: tl.constexpr) -> tl.tensor:
    if isinstance(tiles, tl.tensor_descriptor):
        return tiles.load([first_row, 0])
    else:  # noqa: RET505 (Triton would compile what follows a return.)
        place = tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]
        return tl.load(tiles + first_row.to(tl.int64) * columns + place)


def _with_a_warp_for_16_rows(configs: list[triton.Config], _: object, **constants: int) -> list[triton.Config]:
    return [one for one in configs if one.num_warps == max(constants["rows"] // 16, 4)]


@triton.autotune(
    CONFIGS if torch.cuda.is_available() else CONFIGS[:1],  # Triton's interpreter cannot time them.
    key=["size", "head_size", "in_fp8"],
    prune_configs_by={"early_config_prune": _with_a_warp_for_16_rows},
)
@triton.jit
def _attend_to_blocks(
    query_tiles: tl.tensor,
    query_scales: tl.tensor,
    key_tiles: tl.tensor,
    key_scales: tl.tensor,
    value_tiles: tl.tensor,
    value_scales: tl.tensor,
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
    rows: tl.constexpr,
    size: tl.constexpr,
    head_size: tl.constexpr,
    in_fp8: tl.constexpr,
) -> None:
    start, head, sample = tl.program_id(0) * rows, tl.program_id(1), tl.program_id(2)
    block, blocks = start // size, tl.num_programs(0) * rows // size
    of_all_heads, place = sample * tl.num_programs(1) + head, tl.arange(0, size)
    own = of_all_heads * blocks + block
    query, scale = _tile(query_tiles, own * size + start % size, rows, head_size), scale * tl.load(query_scales + own)
    ranking += own.to(tl.int64) * blocks
    sums, total = tl.zeros((rows, head_size), tl.float32), tl.zeros((rows,), tl.float32)
    state = sums, total, tl.full((rows,), float("-inf"), tl.float32), tl.full((), 1.0, tl.float32)

    seen, skipped = tl.where(block < dense_queries, blocks, kept), 0
    # A block with padding is ranked first, so only it and the means need a mask. A loop of their own spares the others
    # the branch. It pays in FP8, where other programs keep the multiprocessor busy between the loops.
    if in_fp8:
        skipped = seen - 1
        for rank in range(1, seen):
            tile = of_all_heads * blocks + tl.load(ranking + rank).to(tl.int32)
            scores = tl.dot(query, _tile(key_tiles, tile * size, size, head_size).T)
            factor = scale * tl.load(key_scales + tile)
            state = _add_block(state, scores, factor, 0.0, value_tiles, value_scales, tile, in_fp8)

    first_mean = tl.num_programs(2) * tl.num_programs(1) * blocks + of_all_heads * mean_blocks
    for turn in range(seen - skipped + mean_blocks):
        mean = turn + skipped - seen
        chosen = tl.load(ranking + (0 if in_fp8 else tl.minimum(turn, seen - 1))).to(tl.int32)
        tile = tl.where(mean < 0, of_all_heads * blocks + chosen, first_mean + mean)
        scores = tl.dot(query, _tile(key_tiles, tile * size, size, head_size).T)
        factor = scale * tl.load(key_scales + tile)
        if in_fp8 or turn == 0 or mean >= 0:
            counts = tl.load(order + chosen * size + place) >= 0
            if dropped is not None:
                at_mean = (own.to(tl.int64) * mean_blocks + tl.maximum(mean, 0)) * size + place
                counts = tl.where(mean < 0, counts, tl.load(dropped + at_mean))
            scores = tl.where(counts[None, :], scores, float("-inf"))
        # A mean counts for all of its block's tokens.
        bias = tl.where(mean < 0, 0.0, tl.log2(tl.full((), size, tl.float32)))
        state = _add_block(state, scores, factor, bias, value_tiles, value_scales, tile, in_fp8)

    sums, total, _, unit = state
    row, channel = tl.load(order + start + tl.arange(0, rows))[:, None], tl.arange(0, head_size)[None, :]
    attended = sums * (unit / total)[:, None]
    if value_centre is not None:
        attended += tl.load(value_centre + of_all_heads * head_size + channel)
    at = ((sample.to(tl.int64) * tokens + row) * tl.num_programs(1) + head) * head_size + channel
    tl.store(output + at, attended.to(output.dtype.element_ty), row >= 0)


@triton.jit
def _add_block(
    state: tl.tuple,
    scores: tl.tensor,
    factor: tl.tensor,
    bias: tl.tensor,
    value_tiles: tl.tensor,
    value_scales: tl.tensor,
    tile: tl.tensor,
    in_fp8: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """One step of the running softmax, in base 2."""
    sums, total, peak, unit = state
    rows: tl.constexpr = scores.shape[0]
    size: tl.constexpr = scores.shape[1]
    head_size: tl.constexpr = sums.shape[1]
    new_peak = tl.maximum(peak, tl.max(scores, 1) * factor + bias)
    # Weights go up to 256 and not to 1, or FP8 would round the small ones to zero.
    weights, decay = tl.exp2(scores * factor - (new_peak - 8 - bias)[:, None]), tl.exp2(peak - new_peak)
    total = total * decay + tl.sum(weights, 1)
    if in_fp8:
        # The sums are in the unit of the last block's values.
        new_unit = tl.load(value_scales + tile)
        sums, unit = sums * (decay * (unit / new_unit))[:, None], new_unit
        value = _tile(value_tiles, tile * head_size, head_size, size).T
        # In the order that `pack` gave the values, each thread has its weights already.
        rounded = weights.to(value.dtype).reshape(rows, size // 16, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(rows, size)
    else:
        sums, value = sums * decay[:, None], _tile(value_tiles, tile * size, size, head_size)
        rounded = weights.to(value.dtype)
    return tl.dot(rounded, value, sums), total, new_peak, unit
