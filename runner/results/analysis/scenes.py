"""The videos that were made of one prompt and seed, for looking at side by side."""

from dataclasses import dataclass

import numpy as np

from runner.results.analysis.comparison import Comparison, Row
from runner.results.analysis.fidelity import VideoScore
from runner.results.analysis.videos import Video, VideoKey, common_files, read_frames, videos_of


@dataclass(frozen=True)
class Take:
    """One run's video of a scene. The baseline's has no score."""

    row: Row
    video: Video
    score: VideoScore | None = None


@dataclass(frozen=True)
class Scene:
    """The baseline's take comes first."""

    key: VideoKey
    takes: list[Take]

    @property
    def worst(self) -> Take | None:
        scored = [(take.score.psnr_db, take) for take in self.takes if take.score and take.score.psnr_db is not None]
        return min(scored, key=lambda pair: pair[0])[1] if scored else None

    @property
    def worst_psnr_db(self) -> float:
        found = self.worst.score.psnr_db if self.worst and self.worst.score else None
        return np.inf if found is None else found

    @property
    def worst_place(self) -> float:
        """Of the worst take's worst frame: 0 is the video's start, and 1 its end."""
        frames = self.worst.score.frames if self.worst and self.worst.score else None
        return int(np.argmax(frames.squared_errors)) / max(len(frames.squared_errors) - 1, 1) if frames else 0.5

    def frames(self) -> list[np.ndarray] | None:
        """Each take's, mapped from its file. None if one of them has gone."""
        found = [read_frames(path) for path in common_files(*(take.video for take in self.takes))]
        whole = [one for one in found if one is not None]
        return whole if len(whole) == len(found) and len({one.shape for one in whole}) == 1 else None


def scenes_of(comparison: Comparison) -> list[Scene]:
    """The worst first. A run whose output cannot be held against the baseline's has scenes of its own."""
    scenes = []
    for baseline in comparison.baselines:
        others = comparison.held_against(baseline)
        paired = [row for row in others if any(one.frames for one in row.fidelity.videos)]
        scenes += _scenes(baseline, paired)
        scenes += [scene for row in others if row not in paired for scene in _scenes(row, [])]
    return sorted(scenes, key=lambda scene: scene.worst_psnr_db)


def _scenes(baseline: Row, others: list[Row]) -> list[Scene]:
    takes = {key: [Take(baseline, video)] for key, video in videos_of(baseline.run).items()}
    for row in others:
        videos = videos_of(row.run)
        for score in filter(lambda one: one.frames, row.fidelity.videos):
            takes[score.key].append(Take(row, videos[score.key], score))
    return [Scene(key, found) for key, found in takes.items() if found[0].video.sampled_file.exists()]
