"""Where a run's folder has each of its videos."""

from pathlib import Path

import numpy as np

from vidbench.settings.schema import Settings

VIDEO_FILE, AUDIO_FILE, ALL_FRAMES_FILE = "video.mp4", "audio.wav", "all-frames.npy"
# The folders of the yardsticks, whose files are named like the run's own.
ROUNDING, OTHER_SEED = "rounding", "other-seed"
SAMPLED_FRAMES = 12


def numbered(folder: Path, name: str, index: int) -> Path:
    """The first has the plain name, and the next one ends in -2."""
    path = folder / name
    return path.with_stem(f"{path.stem}-{index + 1}") if index else path


def evenly_spaced(frames: int, count: int = SAMPLED_FRAMES) -> list[int]:
    return sorted(set(np.linspace(0, frames - 1, count).round().astype(int).tolist()))


def keeps_all_frames(settings: Settings) -> bool:
    """A large video takes hundreds of megabytes, which the noise of random weights is not worth."""
    return settings.weights == "pretrained" or settings.size == "tiny"
