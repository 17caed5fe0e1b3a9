"""GELU and row-wise FP8 quantisation in one read. Inductor reads a row this wide twice, and computes GELU twice."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vidbench.kernels.fp8 import FP8, LARGEST, LEAST_PEAK


@torch.library.custom_op("vidbench::gelu_quantize", mutates_args=())
def gelu_quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Gives what `quantize_rows` gives for the tanh form of GELU."""
    values, scales = _outputs(rows)
    block = triton.next_power_of_2(rows.shape[1])
    _gelu_to_fp8[(len(rows),)](
        rows.contiguous(), values, scales, rows.shape[1], block, LARGEST, LEAST_PEAK, num_warps=_warps(block)
    )
    return values, scales


@gelu_quantize.register_fake
def _outputs(rows: Tensor) -> tuple[Tensor, Tensor]:
    return rows.new_empty(rows.shape, dtype=FP8), rows.new_empty(rows.shape[0], 1, dtype=torch.float32)


def _warps(block: int) -> int:
    """32 values a thread stay in its registers."""
    return min(max(block // 1024, 1), 32)


@triton.jit
def _gelu_to_fp8(
    rows: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
    largest: tl.constexpr,
    least_peak: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    x = tl.load(rows + row * width + column, column < width, other=0).to(tl.float32)
    # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)). The constants hold 2 sqrt(2 / pi) and the change to base 2.
    gelu = tl.fdiv(x, 1 + tl.exp2(x * (-2.3022082 - 0.10294324 * x * x)))
    scale = tl.maximum(tl.max(tl.abs(gelu)), least_peak) / largest
    tl.store(scales + row, scale)
    tl.store(values + row * width + column, gelu * (1 / scale), column < width)
