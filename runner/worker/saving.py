"""Writes what the last repeat produced into the run's folder. A file that cannot be written costs no measurement."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from diffusers.utils import export_to_video
from PIL import Image

from runner.events import FRAMES_FILE, LATENTS_FILE, Event, Warned
from runner.worker.measure.passes import Output
from vidbench.settings.schema import Settings

VIDEO = "video.mp4"
# Enough for PSNR and SSIM. A whole video, uncompressed, would add hundreds of megabytes to every run.
_FRAMES_KEPT = 12


def save_output(output: Output, settings: Settings, folder: Path, send: Callable[[Event], None]) -> None:
    with _writing(folder / LATENTS_FILE, send) as path:
        np.save(path, output.latents.numpy())
    if output.video is None:
        return
    frames = np.stack([_as_bytes(frame) for frame in output.video])
    asked = (settings.num_frames, settings.height, settings.width)
    if frames.shape[:3] != asked:
        raise RuntimeError(f"The pipeline made a video of {frames.shape[:3]} where {asked} was asked.")
    with _writing(folder / FRAMES_FILE, send) as path:
        np.save(path, frames[np.unique(np.linspace(0, len(frames) - 1, _FRAMES_KEPT).round().astype(int))])
    with _writing(folder / VIDEO, send) as path:
        # The default block size of 16 would rescale other frame sizes.
        export_to_video(list(map(Image.fromarray, frames)), str(path), fps=settings.fps, macro_block_size=2)
    if settings.output_file and (folder / VIDEO).exists():
        with _writing(Path(settings.output_file), send) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / VIDEO, path)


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
