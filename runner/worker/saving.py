"""Writes what the last repeat produced into the run's folder."""

import shutil
from pathlib import Path

import numpy as np
import torch
from diffusers.utils import export_to_video
from PIL import Image

from runner.events import FRAMES_FILE, LATENTS_FILE
from runner.settings.schema import Settings
from runner.worker.measure.passes import Output

VIDEO = "video.mp4"
# Enough for PSNR and SSIM. A whole video, uncompressed, would add hundreds of megabytes to every run.
_FRAMES_KEPT = 12


def save_output(output: Output, settings: Settings, folder: Path) -> None:
    np.save(folder / LATENTS_FILE, output.latents.numpy())
    if output.video is None:
        return
    frames = np.stack([_as_bytes(frame) for frame in output.video])
    asked = (settings.num_frames, settings.height, settings.width)
    if frames.shape[:3] != asked:
        raise RuntimeError(f"The pipeline made a video of {frames.shape[:3]} where {asked} was asked.")
    np.save(folder / FRAMES_FILE, frames[np.unique(np.linspace(0, len(frames) - 1, _FRAMES_KEPT).round().astype(int))])
    # The default block size of 16 would rescale other frame sizes.
    export_to_video(list(map(Image.fromarray, frames)), str(folder / VIDEO), fps=settings.fps, macro_block_size=2)
    if settings.output_file:
        Path(settings.output_file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / VIDEO, settings.output_file)


def _as_bytes(frame: torch.Tensor) -> np.ndarray:
    return (frame.float() * 255).round().to(torch.uint8).permute(1, 2, 0).numpy()
