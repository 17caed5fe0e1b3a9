"""Weighs and sorts the key blocks in one pass over their scores. torch would pad each row to 1,024 for its sort."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vidbench.kernels.blocks import PARTS, Blocks, part_scores


def rank_blocks(query_means: Tensor, key_means: Tensor, blocks: Blocks) -> Tensor:
    """Takes and gives what `blocks.rank_blocks` does."""
    scores, width = part_scores(query_means, key_means), triton.next_power_of_2(len(blocks))
    weights = scores.new_empty(
        len(scores), len(blocks), len(blocks), dtype=torch.promote_types(scores.dtype, torch.bfloat16)
    )
    ranking = torch.zeros_like(weights, dtype=torch.int64)
    _rank_blocks[(len(scores) * len(blocks),)](
        scores, weights, ranking, blocks.dense_keys, len(blocks), width, PARTS, num_warps=min(max(width // 128, 1), 16)
    )
    return blocks.settled(ranking, weights)


@triton.jit
def _rank_blocks(
    scores: tl.tensor,
    weights: tl.tensor,
    ranking: tl.tensor,
    dense_keys: tl.tensor,
    blocks: tl.constexpr,
    width: tl.constexpr,
    parts: tl.constexpr,
) -> None:
    own, block, column = tl.program_id(0).to(tl.int64), tl.arange(0, width), tl.arange(0, width * parts)
    shares = tl.zeros((width * parts,), tl.float32)
    for part in tl.static_range(parts):
        row = tl.load(scores + (own * parts + part) * blocks * parts + column, column < blocks * parts, float("-inf"))
        powers = tl.exp(row.to(tl.float32) - tl.max(row).to(tl.float32))
        shares += powers * (1 / tl.sum(powers))
    weight = tl.where(block < dense_keys, float("inf"), tl.sum(shares.reshape(width, parts), 1) / (parts * parts))
    tl.store(weights + own * blocks + block, weight, block < blocks)
    # Positive floats sort as their bits do. The lowest bits give way to the block's number, which also breaks ties.
    marked = (weight.to(tl.int32, bitcast=True) & 0x7FFFFFFF | width - 1) - block
    marked = tl.where(block < blocks, marked, -1)
    tl.store(ranking + own * blocks + block, ~tl.sort(marked, descending=True) & width - 1, block < blocks)
