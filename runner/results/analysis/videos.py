"""The videos in a run's folder, by what each was asked to be."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.events import FRAMES_FILE
from runner.results.store.result import Result
from runner.video_files import ALL_FRAMES_FILE, numbered
from vidbench.errors import shortened

_PROMPT_CHARACTERS = 60


class VideoKey(NamedTuple):
    """`sample` is its place in a batch."""

    prompt: str
    seed: int
    sample: int = 0
    negative_prompt: str = ""
    image: str = ""

    @property
    def details(self) -> str:
        details = [f"seed {self.seed}"]
        if self.image:
            details.append(f"from {self.image}")
        if self.sample:
            details.append(f"video {self.sample + 1}")
        return ", ".join(details)

    def __str__(self) -> str:
        return f'"{shortened(self.prompt, _PROMPT_CHARACTERS)}", {self.details}'


class Video(NamedTuple):
    """Where its files are. A batch's videos share one file of latents."""

    folder: Path
    number: int
    request: int

    @property
    def fullest_file(self) -> Path:
        whole = numbered(self.folder, ALL_FRAMES_FILE, self.number)
        return whole if whole.exists() else self.sampled_file

    @property
    def sampled_file(self) -> Path:
        return numbered(self.folder, FRAMES_FILE, self.number)


def videos_of(run: Result, subfolder: str = "") -> dict[VideoKey, Video]:
    batch = run.asked.batch_size
    return {
        VideoKey(**request._asdict(), sample=sample): Video(Path(run.folder, subfolder), place * batch + sample, place)
        for place, request in enumerate(run.requests)
        for sample in range(batch)
    }


def common_files(*videos: Video) -> list[Path]:
    """Those with all frames, unless one of the videos has only its sample."""
    fullest = [video.fullest_file for video in videos]
    if all(path.name.startswith(Path(ALL_FRAMES_FILE).stem) for path in fullest):
        return fullest
    return [video.sampled_file for video in videos]


def read_array(path: Path) -> np.ndarray | None:
    """None if there is no such file, or it is damaged. It never unpickles."""
    try:
        array: np.ndarray = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    return array


def read_frames(path: Path) -> np.ndarray | None:
    """[frame, row, column, RGB]"""
    frames = read_array(path)
    return frames if frames is not None and frames.ndim == 4 and frames.shape[3] == 3 and frames.size else None
