"""Winograd's convolution along time: with 3 taps, 4 frames take 6 products of a frame and not 12, and 2 take 4."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TAPS = 3
# By the number of frames. Each has the point at infinity too. These multiply rounding errors by 1.3 and by about 2.
POINTS = {2: (0, 1, -1), 4: (0, 1.5, -1.5, 1 / 1.5, -1 / 1.5)}


class Mixes(NamedTuple):
    """A convolution is `products @ ((taps @ its weights) * (frames @ its input))`."""

    frames: Tensor
    taps: Tensor
    products: Tensor


@cache
def mixes_for(frames: int, device: torch.device) -> Mixes:
    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[frames], count, increasing=True), np.eye(count)[-1]])

    of_frames, of_taps = np.linalg.inv(powers(frames + TAPS - 1)).T, powers(TAPS)
    # Rows of length 1 keep the values in the range that they have without Winograd.
    lengths = [np.linalg.norm(one, axis=1, keepdims=True) for one in (of_frames, of_taps)]
    matrices = of_frames / lengths[0], of_taps / lengths[1], (powers(frames) * lengths[0] * lengths[1]).T
    return Mixes(*(torch.tensor(one.tolist(), dtype=torch.float32, device=device) for one in matrices))
