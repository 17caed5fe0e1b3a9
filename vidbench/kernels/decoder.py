"""What lies between two convolutions of Wan's decoder. All tensors are contiguous, with the channels last."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_VALUES_A_PROGRAM = 4096


def norm_silu(states: Tensor, shift: Tensor | None, gamma: Tensor, output: Tensor) -> None:
    """Writes SiLU of the RMS norm of `states + shift` to `output`."""
    channels = states.shape[-1]
    rows, block = states.numel() // channels, triton.next_power_of_2(channels)
    row_block = max(_VALUES_A_PROGRAM // block, 1)
    _norm_silu[(triton.cdiv(rows, row_block),)](states, shift, gamma, output, rows, channels, row_block, block)


def add_biased(states: Tensor, bias: Tensor, shortcut: Tensor) -> Tensor:
    output, count = torch.empty_like(states), states.numel()
    grid = (triton.cdiv(count, _VALUES_A_PROGRAM),)
    _add_biased[grid](states, bias, shortcut, output, count, states.shape[-1], _VALUES_A_PROGRAM)
    return output


@triton.jit
def _norm_silu(
    states: tl.tensor,
    shift: tl.tensor,
    gamma: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    channels: tl.constexpr,
    row_block: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * row_block + tl.arange(0, row_block)[:, None]
    # Loads of one shape get one layout, and then nothing passes through shared memory.
    channel = tl.broadcast_to(tl.arange(0, block)[None, :], (row_block, block))
    inside = (row < rows) & (channel < channels)
    values = tl.load(states + row * channels + channel, inside, other=0).to(tl.float32)
    if shift is not None:
        values += tl.load(shift + channel, channel < channels, other=0).to(tl.float32)
    values *= tl.rsqrt(tl.maximum(tl.sum(values * values, 1, keep_dims=True), 1e-24) / channels)
    values *= tl.load(gamma + channel, channel < channels).to(tl.float32)
    tl.store(output + row * channels + channel, values * tl.sigmoid(values), inside)


@triton.jit
def _add_biased(
    states: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    channels: tl.constexpr,
    block: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    total = tl.load(states + place, place < count).to(tl.float32) + tl.load(bias + place % channels).to(tl.float32)
    tl.store(output + place, total + tl.load(shortcut + place, place < count).to(tl.float32), place < count)
