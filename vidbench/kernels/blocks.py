"""Cuts a sequence into blocks of neighbours, and ranks the key blocks for each block of queries."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from vidbench.traits import VideoLayout

# A block is ranked by the means of this many parts, because one mean blurs what its tokens look for.
PARTS = 4
_SIZES = (128, 64, 32, 16, 8, PARTS)
# A small video gets smaller blocks, so that there is a choice.
_LEAST_BLOCKS = 32


@dataclass(frozen=True)
class Blocks:
    """`order` has the sequence's row for each place, block after block, and -1 for the padding that begins the first.

    Text and sound come first, and then the video's tokens that fill no block. Every query sees those `dense_keys`
    blocks. The first `dense_queries` see every block, and the others `kept`.
    """

    order: Tensor
    size: int
    dense_keys: int
    dense_queries: int
    kept: int

    def __len__(self) -> int:
        return len(self.order) // self.size

    def settled(self, ranking: Tensor, weights: Tensor) -> Tensor:
        """The output check overrides this, to see what a close choice changes."""
        return ranking


def into_blocks(layout: VideoLayout, tokens: int, share: float, device: torch.device) -> Blocks:
    video, others = layout.tokens, tokens - layout.tokens
    if others < 0:
        raise RuntimeError(f"The video has {video} tokens, and an attention over it has only {tokens} keys.")
    size = next((size for size in _SIZES if video // size >= _LEAST_BLOCKS), _SIZES[-1])
    whole, padding = video // size, -tokens % size
    video_rows = _by_neighbourhood(layout[:3], size, device) + others * layout.comes_last
    other_rows = torch.arange(others, device=device) + video * (not layout.comes_last)
    order = pad(torch.cat([other_rows, video_rows]), (padding, 0), value=-1)
    dense_keys, dense_queries = len(order) // size - whole, math.ceil((padding + others) / size) if others else 0
    return Blocks(order, size, dense_keys, dense_queries, dense_keys + min(max(round(share * whole), 1), whole))


# Never emptied, because a CUDA graph keeps the address.
@cache
def _by_neighbourhood(grid: tuple[int, int, int], size: int, device: torch.device) -> Tensor:
    """Halves the video across its longest side again and again, which gives compact blocks for any shape."""
    places = np.indices(grid).reshape(3, -1).T

    def halved(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) <= size // PARTS:
            return [rows]
        rows = rows[np.argsort(places[rows, np.ptp(places[rows], axis=0).argmax()], kind="stable")]
        middle = math.ceil(len(rows) / size) // 2 * size or len(rows) // 2
        return halved(rows[:middle]) + halved(rows[middle:])

    rows = np.concatenate(halved(np.arange(len(places))))
    return torch.from_numpy(np.roll(rows, len(rows) % size)).to(device)


def rank_blocks(query_means: Tensor, key_means: Tensor, blocks: Blocks) -> Tensor:
    """From the parts' means, [heads, parts, head size], to the key blocks for each query block, the heaviest first."""
    scores = part_scores(query_means, key_means)
    # float16 would round the lighter blocks to zero.
    weights = avg_pool2d(scores.softmax(2, torch.promote_types(scores.dtype, torch.bfloat16)), PARTS)
    weights[..., : blocks.dense_keys] = math.inf
    return blocks.settled(weights.argsort(dim=2, descending=True, stable=True), weights)


def part_scores(query_means: Tensor, key_means: Tensor) -> Tensor:
    scores: Tensor = query_means * key_means.shape[2] ** -0.5 @ key_means.mT
    return scores


def dropped_blocks(ranking: Tensor, blocks: Blocks) -> Tensor:
    """[heads, query blocks, key blocks]"""
    dropped = torch.ones_like(ranking, dtype=torch.bool).scatter_(2, ranking[..., : blocks.kept], False)
    dropped[:, : blocks.dense_queries] = False
    return dropped
