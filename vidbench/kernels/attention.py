"""Flash attention for Hopper, tuned for heads of 64 channels, where it is ahead of cuDNN."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

_BLOCK = 128
_HEAD_SIZES = (16, 32, 64, 128)


def attend(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Takes and gives what a provider's `attend_with_lse` does."""
    batch, queries, heads, head_size = query.shape
    if head_size not in _HEAD_SIZES:
        raise RuntimeError(f"The triton provider takes head sizes of {_HEAD_SIZES}, not {head_size}.")
    output, lse = query.new_empty(query.shape), query.new_empty(batch, heads, queries, dtype=torch.float32)
    tiles = [
        TensorDescriptor.from_tensor(one.flatten(2), [1, _BLOCK, head_size]) for one in (query, key, value, output)
    ]
    # Within 128 registers two programs share a multiprocessor, and one's softmax hides behind the other's products.
    tuning = {"num_stages": 3, "maxnreg": 128} if head_size <= 64 else {"num_stages": 2}
    scale = math.log2(math.e) / math.sqrt(head_size)
    grid = (triton.cdiv(queries, _BLOCK), heads, batch)
    _flash_attention[grid](*tiles, lse, queries, key.shape[1], scale, _BLOCK, head_size, num_warps=8, **tuning)
    return output, lse


@triton.jit
def _flash_attention(
    query_tiles: tl.tensor,
    key_tiles: tl.tensor,
    value_tiles: tl.tensor,
    output_tiles: tl.tensor,
    lse: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    scale: tl.tensor,
    block: tl.constexpr,
    head_size: tl.constexpr,
) -> None:
    first_query, head, sample = tl.program_id(0) * block, tl.program_id(1), tl.program_id(2)
    query = query_tiles.load([sample, first_query, head * head_size]).reshape(block, head_size)
    output, total = tl.zeros((block, head_size), tl.float32), tl.zeros((block,), tl.float32)
    peak = tl.full((block,), float("-inf"), tl.float32)

    # Only the last block can reach past the keys, so only it pays for a mask.
    last_start = (keys - 1) // block * block
    for start in range(0, last_start, block):
        scores = tl.dot(query, key_tiles.load([sample, start, head * head_size]).reshape(block, head_size).T)
        output, total, peak = _add_block(output, total, peak, scores, scale, value_tiles, sample, start, head)
    scores = tl.dot(query, key_tiles.load([sample, last_start, head * head_size]).reshape(block, head_size).T)
    scores = tl.where(last_start + tl.arange(0, block)[None, :] < keys, scores, float("-inf"))
    output, total, peak = _add_block(output, total, peak, scores, scale, value_tiles, sample, last_start, head)

    output = (output / total[:, None]).to(output_tiles.dtype)
    output_tiles.store([sample, first_query, head * head_size], output.reshape(1, block, head_size))
    row = first_query + tl.arange(0, block)
    first_row = (sample * tl.num_programs(1) + head).to(tl.int64) * queries
    tl.store(lse + first_row + row, (peak + tl.log2(total)) * 0.6931471805599453, row < queries)


@triton.jit
def _add_block(
    output: tl.tensor,
    total: tl.tensor,
    peak: tl.tensor,
    scores: tl.tensor,
    scale: tl.tensor,
    value_tiles: tl.tensor,
    sample: tl.tensor,
    start: tl.tensor,
    head: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One step of the running softmax, in base 2."""
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights, decay = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
    value = value_tiles.load([sample, start, head * output.shape[1]]).reshape(scores.shape[1], output.shape[1])
    output = tl.dot(weights.to(value.dtype), value, output * decay[:, None])
    return output, total * decay + tl.sum(weights, 1), new_peak
