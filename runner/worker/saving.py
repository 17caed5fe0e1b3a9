"""Writes what the last repeat produced into the run's folder. A file that cannot be written costs no measurement."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from diffusers.utils import export_to_video
from PIL import Image

from runner.events import FRAMES_FILE, LATENTS_FILE, Event, Observed, Warned
from runner.preflight.plan import Plan
from runner.worker.measure.one_pass import Output
from runner.worker.sound import write_wav, write_with_sound
from vidbench.families.base import GENERIC

VIDEO = "video.mp4"
# Enough for PSNR and SSIM. A whole video, uncompressed, would add hundreds of megabytes to every run.
_FRAMES_KEPT = 12


def save_output(
    output: Output, plan: Plan, sample_rate: int | None, folder: Path, send: Callable[[Event], None]
) -> None:
    settings = plan.actual
    with _writing(folder / LATENTS_FILE, send) as path:
        np.save(path, output.latents.numpy())
    for index, video in enumerate(() if output.video is None else output.video):
        frames, ending = np.stack([_as_bytes(frame) for frame in video]), f"-{index + 1}" if index else ""
        if not index:
            _check_shape(frames.shape[:3], plan, send)
            with _writing(folder / FRAMES_FILE, send) as path:
                np.save(path, frames[np.unique(np.linspace(0, len(frames) - 1, _FRAMES_KEPT).round().astype(int))])
        with _writing(mp4 := folder / f"video{ending}.mp4", send) as path:
            # The default block size of 16 would rescale other frame sizes.
            export_to_video(list(map(Image.fromarray, frames)), str(path), fps=settings.fps, macro_block_size=2)
        if output.audio is not None:
            with _writing(wav := folder / f"audio{ending}.wav", send) as path:
                write_wav(path, output.audio[index], sample_rate)
            if mp4.exists() and wav.exists():
                with _writing(mp4, send) as path:
                    write_with_sound(path, mp4, wav)
    if settings.output_file and (folder / VIDEO).exists():
        with _writing(Path(settings.output_file), send) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / VIDEO, path)


def _check_shape(made: tuple[int, ...], plan: Plan, send: Callable[[Event], None]) -> None:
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
def _writing(path: Path, send: Callable[[Event], None]) -> Iterator[Path]:
    """Gives a draft's path, so that a failure leaves no half file, and no earlier one is lost."""
    draft = path.with_name(f".draft-{path.name}")
    try:
        yield draft
        if not draft.exists() or not draft.stat().st_size:
            raise OSError("the encoder wrote nothing")
        draft.replace(path)
    except Exception as error:  # imageio has several kinds for an ffmpeg that is missing or broken.
        with suppress(OSError):
            draft.unlink()
        cause = (getattr(error, "strerror", None) or str(error)).strip().partition("\n")[0]
        hint = " Does ffmpeg work? IMAGEIO_FFMPEG_EXE names it." if path.name == VIDEO else ""
        send(Warned(f"{path.name} could not be written ({cause}). The figures stand.{hint}"))


def _as_bytes(frame: torch.Tensor) -> np.ndarray:
    return (frame.float() * 255).round().to(torch.uint8).permute(1, 2, 0).numpy()
