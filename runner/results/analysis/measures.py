"""How far one video is from another. docs/quality.md says what each measure means."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import msgspec
import numpy as np

from runner.results.analysis.score_cache import recall, remember
from runner.results.analysis.videos import read_array, read_frames

_SSIM_WINDOW = 7
# Each holds some hundred megabytes for a frame of 720p.
_MOST_THREADS = 8


class FrameScores(msgspec.Struct, frozen=True):
    """Errors are in levels of an 8-bit frame."""

    squared_errors: list[float]
    ssim: float | None
    flicker: float | None

    @property
    def psnr_db(self) -> float:
        return as_psnr_db(fmean(self.squared_errors))


def as_psnr_db(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error) if squared_error else math.inf


def latent_error(expected_file: Path, actual_file: Path) -> float | None:
    expected, actual = read_array(expected_file), read_array(actual_file)
    if expected is None or actual is None or expected.shape != actual.shape:
        return None
    expected = expected.astype(np.float64)
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return error if math.isfinite(error) else None


def frame_scores(expected_file: Path, actual_file: Path) -> FrameScores | None:
    expected, actual = read_frames(expected_file), read_frames(actual_file)
    if expected is None or actual is None or expected.shape != actual.shape:
        return None
    if (scores := recall("frames", [expected_file, actual_file], FrameScores)) is None:
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
            errors, changes, similarities = zip(
                *pool.map(partial(_of_a_frame, expected, actual), range(len(expected))), strict=True
            )
        flicker = math.sqrt(fmean(changes[1:])) if len(changes) > 1 else None
        scores = FrameScores(list(errors), None if None in similarities else fmean(similarities), flicker)
        remember("frames", [expected_file, actual_file], scores)
    return scores


def _of_a_frame(expected: np.ndarray, actual: np.ndarray, at: int) -> tuple[float, float, float | None]:
    """The mean square of the error, that of its change since the frame before, and the SSIM."""
    before, error = (actual[one].astype(np.float32) - expected[one] for one in (max(at - 1, 0), at))
    squares = [float(np.square(one).mean(dtype=np.float64)) for one in (error, error - before)]
    if not squares[0] or min(error.shape[:2]) < _SSIM_WINDOW:
        return squares[0], squares[1], None if squares[0] else 1.0
    from skimage import metrics  # Late, because it is slow to import.

    frames = (video[at].astype(np.float32) for video in (expected, actual))
    return squares[0], squares[1], float(metrics.structural_similarity(*frames, channel_axis=-1, data_range=255))
