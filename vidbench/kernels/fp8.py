"""Scaling into FP8. Each scale comes from the largest value that it covers, so no outlier can overflow."""

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
LARGEST = torch.finfo(FP8).max
# Keeps a slice of zeros from being divided by zero.
LEAST_PEAK = 1e-12


def quantize_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the FP8 values of a matrix, and the [rows, 1] factors that restore them."""
    return _scaled(rows, rows.abs().amax(1, keepdim=True))


def quantize_heads(states: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the FP8 values of [batch, tokens, heads, head size], and the [batch, heads] factors that restore them."""
    values, scales = _scaled(states, states.abs().amax(1, keepdim=True).amax(3, keepdim=True))
    return values, scales[:, 0, :, 0]


def quantize_centred(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Like `quantize_heads`, of keys or values less their mean, which it gives too.

    Tokens often share a large mean, which would use up FP8's few bits. Softmax ignores what all keys have in common,
    and passes on unchanged what all values have.
    """
    mean = states.mean(1, keepdim=True, dtype=torch.float32)
    # From the extremes, so that the mean and the peak come from one read.
    peaks = torch.maximum(states.amax(1, keepdim=True) - mean, mean - states.amin(1, keepdim=True))
    values, scales = _scaled(states - mean, peaks.amax(3, keepdim=True))
    return values, scales[:, 0, :, 0], mean


def _scaled(values: Tensor, peaks: Tensor) -> tuple[Tensor, Tensor]:
    scales = peaks.float().clamp(min=LEAST_PEAK) / LARGEST
    # No clamp is needed: up to 3.5% over the largest value still rounds to it.
    return (values * scales.reciprocal()).to(FP8), scales
