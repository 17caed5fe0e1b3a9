"""How close a run's videos are to the baseline's, each to the one with its prompt and seed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from runner.events import LATENTS_FILE
from runner.results.analysis.measures import FrameScores, frame_scores, latent_error
from runner.results.analysis.perceptual import Files
from runner.results.analysis.recipes import RECIPE, reasons_to_differ
from runner.results.analysis.speedup import workload_difference
from runner.results.analysis.videos import Video, VideoKey, common_files, videos_of
from runner.results.store.pruning import is_pruned
from runner.results.store.result import Result
from runner.video_files import numbered


@dataclass(frozen=True)
class VideoScore:
    """`files` hold the frames that were compared. Flicker needs all of a video's frames, and not a sample."""

    key: VideoKey
    files: Files
    latent_error: float | None
    frames: FrameScores | None
    has_all_frames: bool
    perceptual: float | None = None

    @property
    def psnr_db(self) -> float | None:
        return self.frames.psnr_db if self.frames else None

    @property
    def ssim(self) -> float | None:
        return self.frames.ssim if self.frames else None

    @property
    def flicker(self) -> float | None:
        return self.frames.flicker if self.frames and self.has_all_frames else None


@dataclass(frozen=True)
class Measure:
    key: str
    label: str
    unit: str
    # Picks the worst of some values.
    worst: Callable[..., VideoScore]


LATENT_ERROR = Measure("latent_error", "Latent error", "", max)
PSNR = Measure("psnr_db", "PSNR", "dB", min)
MEASURES = (
    LATENT_ERROR,
    PSNR,
    Measure("ssim", "SSIM", "", min),
    Measure("flicker", "Flicker", "levels", max),
    Measure("perceptual", "Perceptual distance", "", max),
)


@dataclass(frozen=True)
class Fidelity:
    """The figures are means over `videos`. `psnr_db` is infinite for identical frames. `note` says what is amiss."""

    latent_error: float | None = None
    psnr_db: float | None = None
    ssim: float | None = None
    note: str = ""
    videos: tuple[VideoScore, ...] = ()

    def mean(self, measure: Measure) -> float | None:
        return _mean(self.videos, measure.key)

    def worst_video(self, measure: Measure = PSNR) -> VideoScore | None:
        """None unless every video has that measure: the one that lacks it may be the worst."""
        if self.mean(measure) is None:
            return None
        return measure.worst(self.videos, key=lambda video: getattr(video, measure.key))

    def worst(self, measure: Measure = PSNR) -> float | None:
        return getattr(video, measure.key) if (video := self.worst_video(measure)) else None

    def with_distances(self, distances: dict[Files, float]) -> "Fidelity":
        return replace(self, videos=tuple(replace(one, perceptual=distances.get(one.files)) for one in self.videos))


def fidelity(baseline: Result, run: Result) -> Fidelity:
    both_have_videos = baseline.kind.makes_the_videos and run.kind.makes_the_videos
    if run.id == baseline.id or not both_have_videos or workload_difference(baseline, run, among_recipes=True):
        return Fidelity()
    if differing := [name for name in reasons_to_differ(baseline, run) if name not in RECIPE]:
        return Fidelity(note=f"their outputs are not compared, because they differ in {', '.join(differing)}")
    if not (baseline.kind.has_ranks and run.kind.has_ranks) and (doubt := _doubt_of_the_noise(baseline, run)):
        return Fidelity(note=f"their outputs are not compared, because {doubt}")
    if pruned := [one.id for one in (baseline, run) if is_pruned(Path(one.folder))]:
        return Fidelity(
            note=f"their outputs are not compared, because the frames and latents of {pruned[0]} were pruned"
        )
    ours = videos_of(run)
    found = between({key: (expected, ours[key]) for key, expected in videos_of(baseline).items()}, run.facts.num_frames)
    if found.psnr_db is not None and (baseline.facts.frames_compressed or run.facts.frames_compressed):
        return replace(found, note="a command's frames are from its video file, whose compression counts as error")
    return found


def _doubt_of_the_noise(baseline: Result, run: Result) -> str:
    if run.asked.weights == "random":
        return "a command has other random weights"
    if baseline.facts.noise and run.facts.noise:
        return "they began from different noise" if baseline.facts.noise != run.facts.noise else ""
    is_declared = all(one.asked.command_same_noise for one in (baseline, run) if not one.kind.has_ranks)
    return "" if is_declared else "a command's noise is unknown. command_same_noise declares it the same"


def between(pairs: dict[VideoKey, tuple[Video, Video]], num_frames: int) -> Fidelity:
    scores = [_score(key, *pair, num_frames) for key, pair in pairs.items()]
    # The first release kept the frames of only the first video of a batch.
    if scores[0].frames and not any(one.frames for one in scores if one.key.sample):
        scores = [one for one in scores if not one.key.sample]
    framed, note = [one.frames for one in scores if one.frames], ""
    if 0 < len(framed) < len(scores):
        missing = next(one.key for one in scores if not one.frames)
        note = f"their frames are not compared, because those of {missing} are missing"
    elif sampled := [one.frames for one in scores if one.frames and not one.has_all_frames]:
        note = f"only {len(sampled[0].squared_errors)} of a video's {num_frames} frames were kept, and are compared"
    return Fidelity(_mean(scores, "latent_error"), _mean(scores, "psnr_db"), _mean(scores, "ssim"), note, tuple(scores))


def _score(key: VideoKey, expected: Video, actual: Video, num_frames: int) -> VideoScore:
    first, second = common_files(expected, actual)
    frames = frame_scores(first, second)
    latents = latent_error(*(numbered(one.folder, LATENTS_FILE, one.request) for one in (expected, actual)))
    return VideoScore(key, (first, second), latents, frames, bool(frames and len(frames.squared_errors) >= num_frames))


def _mean(videos: Sequence[VideoScore], measure: str) -> float | None:
    """One identical video would make the mean of all infinite, so it is left out."""
    values = [getattr(video, measure) for video in videos]
    if not values or None in values:
        return None
    return fmean(finite) if (finite := list(filter(math.isfinite, values))) else math.inf
