"""Writes what a repeat produced into the run's folder. A file that cannot be written costs no measurement."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np
import torch

from runner.events import FRAMES_FILE, LATENTS_FILE, Event, Observed, Warned
from runner.preflight.plan import Plan
from runner.video_files import (
    ALL_FRAMES_FILE,
    AUDIO_FILE,
    SAMPLED_FRAMES,
    VIDEO_FILE,
    add_our_mark,
    deliver_video,
    evenly_spaced,
    keeps_all_frames,
    numbered,
)
from runner.worker.measure.one_pass import Output
from runner.worker.sound import write_wav, write_with_sound
from vidbench.traits import GENERIC

Send = Callable[[Event], None]

# Within 0.2 dB of diffusers' export_to_video, in under half the time.
# The default block size of 16 would rescale other frame sizes.
_ENCODING: dict[str, Any] = {"quality": 5.2, "output_params": ["-preset", "faster"], "macro_block_size": 2}


def save_output(output: Output, plan: Plan, sample_rate: int | None, folder: Path, send: Send, place: int = 0) -> None:
    """`place` is that of its prompt and seed among the run's."""
    settings = plan.actual
    for index, frames in save_arrays(output, plan, folder, send, place):
        if not index:
            _check_shape(frames.shape[:3], plan, send)
        with _writing(mp4 := numbered(folder, VIDEO_FILE, index), send) as path:
            imageio.mimwrite(str(path), list(frames), fps=settings.fps, **_ENCODING)
        if output.audio is not None:
            with _writing(wav := numbered(folder, AUDIO_FILE, index), send) as path:
                write_wav(path, output.audio[index % settings.batch_size], sample_rate)
            if mp4.exists() and wav.exists():
                with _writing(mp4, send) as path:
                    write_with_sound(path, mp4, wav)
    if not place and (problem := deliver_video(folder, settings.output_file)):
        send(Warned(problem))


def save_arrays(output: Output, plan: Plan, folder: Path, send: Send, place: int) -> list[tuple[int, np.ndarray]]:
    """Saves what comparisons read, and gives each video's frames with its index in the run."""
    with _writing(numbered(folder, LATENTS_FILE, place), send) as path:
        np.save(path, output.latents.numpy())
    videos = [] if output.video is None else [np.stack([_as_bytes(frame) for frame in one]) for one in output.video]
    indexed = list(enumerate(videos, place * plan.actual.batch_size))
    for index, frames in indexed:
        with _writing(numbered(folder, FRAMES_FILE, index), send) as path:
            np.save(path, frames[evenly_spaced(len(frames))])
        if len(frames) > SAMPLED_FRAMES and keeps_all_frames(plan.actual):
            with _writing(numbered(folder, ALL_FRAMES_FILE, index), send) as path:
                np.save(path, frames)
    return indexed


def _check_shape(made: tuple[int, ...], plan: Plan, send: Send) -> None:
    """Preflight has refused what a known family would round. Another pipeline's figures are of what it made."""
    asked = (plan.actual.num_frames, plan.actual.height, plan.actual.width)
    if made != asked:
        sizes = [" × ".join(map(str, shape)) for shape in (made, asked)]
        message = f"The pipeline made a video of {sizes[0]} where {sizes[1]} was asked."
        if plan.model.family != GENERIC:
            raise RuntimeError(message)
        send(Warned(message))
        send(Observed(facts=dict(zip(("num_frames", "height", "width"), made, strict=True))))


@contextmanager
def _writing(path: Path, send: Send) -> Iterator[Path]:
    """Gives a draft's path, so that a failure leaves no half file, and no earlier one is lost."""
    draft = path.with_name(f".draft-{path.name}")
    try:
        yield draft
        if not draft.exists() or not draft.stat().st_size:
            raise OSError("the encoder wrote nothing")
        if path.suffix == ".mp4":
            add_our_mark(draft)
        draft.replace(path)
    except Exception as error:  # imageio has several kinds for an ffmpeg that is missing or broken.
        with suppress(OSError):
            draft.unlink()
        cause = (getattr(error, "strerror", None) or str(error)).strip().partition("\n")[0]
        hint = " Does ffmpeg work? IMAGEIO_FFMPEG_EXE names it." if path.name == VIDEO_FILE else ""
        send(Warned(f"{path.name} could not be written ({cause}). The figures stand.{hint}"))


def _as_bytes(frame: torch.Tensor) -> np.ndarray:
    """Contiguous, or numpy would write it out one value at a time."""
    return (frame.float() * 255).round().to(torch.uint8).permute(1, 2, 0).contiguous().numpy()
