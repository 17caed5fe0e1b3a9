"""What lies between two convolutions of Wan's decoder. A video is [batch, frames, height, width, channels]."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

_VALUES_A_PROGRAM = 1024


def norm_silu(states: Tensor, gamma: Tensor, before: Tensor, mixes: Tensor) -> tuple[Tensor, Tensor]:
    """SiLU of the RMS norm of the frames, which then follow those of `before`.

    Gives a frame for each row of `mixes`, which has a weight for each of them all, and the next call's `before`.
    """
    batch, frames, height, width, channels = states.shape
    output, after = states.new_empty(batch, len(mixes), height, width, channels), torch.empty_like(before)
    block = triton.next_power_of_2(channels)
    row_block = max(_VALUES_A_PROGRAM // block, 1)
    _norm_silu[triton.cdiv(height * width, row_block), batch](
        *(states.contiguous(), gamma, before, mixes, output, after, height * width),
        *(frames, before.shape[1], channels, row_block, block),
    )
    return output, after


def mix(
    frames: Sequence[Tensor], mixes: Tensor, output: Tensor, bias: Tensor | None = None, shortcut: Tensor | None = None
) -> Tensor:
    """Fills `output` as `norm_silu` does its own, and adds the rest. A sample's frame is contiguous everywhere."""
    size = output[0, 0].numel()
    _mix[triton.cdiv(size, _VALUES_A_PROGRAM), len(output)](
        *(tuple(frames), mixes, bias, None if shortcut is None else shortcut.contiguous(), output),
        *(size, frames[0].stride(0), *output.stride()[:2], output.shape[-1], len(mixes), _VALUES_A_PROGRAM),
    )
    return output


def add_shortcut(enlarged: Tensor, bias: Tensor, states: Tensor, frames_each: int) -> None:
    """Spreads each voxel's channels over the 2 × 2 pixels and the frames that it has become, and adds them in place."""
    batch, frames, height, width, channels = enlarged.shape
    # The first frame of a video is not doubled.
    left_out, repeats = states.shape[1] * frames_each - frames, channels * frames_each * 4 // states.shape[4]
    _add_shortcut[triton.cdiv(width * channels, _VALUES_A_PROGRAM), height, batch * frames](
        *(enlarged, bias, states.contiguous(), frames, left_out, width),
        *(frames_each, repeats, channels, states.shape[4], _VALUES_A_PROGRAM),
    )


@triton.jit
def _norm_silu(
    states: tl.tensor,
    gamma: tl.tensor,
    before: tl.tensor,
    mixes: tl.tensor,
    output: tl.tensor,
    after: tl.tensor,
    rows: tl.tensor,
    frames: tl.constexpr,
    kept: tl.constexpr,
    channels: tl.constexpr,
    row_block: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, sample = tl.program_id(0) * row_block + tl.arange(0, row_block)[:, None], tl.program_id(1).to(tl.int64)
    # Loads of one shape get one layout, and then nothing passes through shared memory.
    channel = tl.broadcast_to(tl.arange(0, block)[None, :], (row_block, block))
    inside, place, size = (row < rows) & (channel < channels), row * channels + channel, rows * channels
    scales = tl.load(gamma + channel, channel < channels).to(tl.float32)
    window = ()  # type: tl.tuple
    for frame in tl.static_range(kept):
        window += (tl.load(before + (sample * kept + frame) * size + place, inside).to(tl.float32),)
    for frame in tl.static_range(frames):
        values = tl.load(states + (sample * frames + frame) * size + place, inside, other=0).to(tl.float32)
        values *= tl.rsqrt(tl.maximum(tl.sum(values * values, 1, keep_dims=True), 1e-24) / channels) * scales
        window += (values * tl.sigmoid(values),)
    for frame in tl.static_range(kept):
        tl.store(after + (sample * kept + frame) * size + place, window[frames + frame], inside)
    for frame in tl.static_range(kept + frames):
        tl.store(output + (sample * (kept + frames) + frame) * size + place, _mixed(window, mixes, frame), inside)


@triton.jit
def _mix(
    frames: tl.tuple,
    mixes: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    output: tl.tensor,
    size: tl.tensor,
    given_stride: tl.tensor,
    sample_stride: tl.tensor,
    frame_stride: tl.tensor,
    channels: tl.tensor,
    count: tl.constexpr,
    block: tl.constexpr,
) -> None:
    place, sample = tl.program_id(0) * block + tl.arange(0, block), tl.program_id(1).to(tl.int64)
    window = ()  # type: tl.tuple
    for frame in tl.static_range(len(frames)):
        window += (tl.load(frames[frame] + sample * given_stride + place, place < size).to(tl.float32),)
    output += sample * sample_stride
    for frame in tl.static_range(count):
        total = _mixed(window, mixes, frame)
        if bias is not None:
            total += tl.load(bias + place % channels).to(tl.float32)
        if shortcut is not None:
            total += tl.load(shortcut + (sample * count + frame) * size + place, place < size).to(tl.float32)
        tl.store(output + place, total, place < size)
        output += frame_stride


@triton.jit(do_not_specialize=["frames", "left_out"])
def _add_shortcut(
    enlarged: tl.tensor,
    bias: tl.tensor,
    states: tl.tensor,
    frames: tl.tensor,
    left_out: tl.tensor,
    width: tl.tensor,
    frames_each: tl.constexpr,
    repeats: tl.constexpr,
    channels: tl.constexpr,
    given_channels: tl.constexpr,
    block: tl.constexpr,
) -> None:
    place, row, height = tl.program_id(0) * block + tl.arange(0, block), tl.program_id(1), tl.num_programs(1)
    column, channel, inside = place // channels, place % channels, place < width * channels
    frame = tl.program_id(2) + (tl.program_id(2) // frames + 1) * left_out
    source = (((channel * frames_each + frame % frames_each) * 2 + row % 2) * 2 + column % 2) // repeats
    states += ((frame // frames_each * height + row) // 2).to(tl.int64) * (width // 2) * given_channels
    enlarged += (tl.program_id(2) * height + row).to(tl.int64) * width * channels + place
    total = tl.load(enlarged, inside).to(tl.float32) + tl.load(bias + channel).to(tl.float32)
    tl.store(enlarged, total + tl.load(states + column // 2 * given_channels + source, inside).to(tl.float32), inside)


@triton.jit
def _mixed(window: tl.tuple, mixes: tl.tensor, row: tl.constexpr) -> tl.tensor:
    total = window[0] * tl.load(mixes + row * len(window))
    for frame in tl.static_range(1, len(window)):
        total += window[frame] * tl.load(mixes + row * len(window) + frame)
    return total
