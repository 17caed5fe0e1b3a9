"""Reads a colour and a direction off a video. It knows nothing of the model, or of how the clips are drawn."""

import colorsys

import numpy as np
from numpy.typing import NDArray

_HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")
_LEAST_CHROMA = 0.35
# As shares of the picture's area, and of its side.
_SMALLEST, _LARGEST = 0.01, 0.25
_WIDEST_SPREAD, _SHORTEST_PATH = 0.2, 0.15


def colour_and_direction(video: NDArray[np.float32]) -> tuple[str, str] | None:
    """For [frame, row, column, RGB] in 0 to 1. None, unless each frame has one vivid patch and it moves one way."""
    vivid = np.ptp(video, axis=-1) > _LEAST_CHROMA
    if not all(_SMALLEST < frame.mean() < _LARGEST for frame in vivid):
        return None
    patches = [np.argwhere(frame) / frame.shape for frame in vivid]
    if any(patch.std(axis=0).max() > _WIDEST_SPREAD for patch in patches):
        return None
    down, right = patches[-1].mean(axis=0) - patches[0].mean(axis=0)
    travel = {"left": -right, "right": right, "up": -down, "down": down}
    direction = max(travel, key=travel.__getitem__)
    if travel[direction] < max(_SHORTEST_PATH, 2 * min(abs(down), abs(right))):
        return None
    hue = colorsys.rgb_to_hsv(*video[vivid].mean(axis=0))[0]
    return _HUES[round(hue * len(_HUES)) % len(_HUES)], direction
