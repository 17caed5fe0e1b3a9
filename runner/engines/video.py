"""Keeps a command's video as vidbench's own worker would."""

import shutil
from collections.abc import Callable
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from runner.events import FRAMES_FILE, Event, Observed, Warned
from runner.preflight.command import OUTPUT_FILE
from runner.video_files import ALL_FRAMES_FILE, SAMPLED_FRAMES, VIDEO_FILE, evenly_spaced, keeps_all_frames
from vidbench.errors import Refusal
from vidbench.measuring import RAW_FRAMES_FILE
from vidbench.settings.schema import Settings


def keep_video(source: Path, folder: Path, settings: Settings, send: Callable[[Event], None]) -> None:
    """Its shape is the one sign of whether the command did the work that the settings name."""
    written = [source / OUTPUT_FILE] if (source / OUTPUT_FILE).is_file() else sorted(source.rglob("*.mp4"))
    is_raw = (source / RAW_FRAMES_FILE).exists()
    if not (written or is_raw):
        send(Warned("The command wrote no video to {output} or {folder}, so nothing shows what work it did."))
        return
    try:
        if written:
            shutil.copyfile(written[0], folder / VIDEO_FILE)
        frames = np.load(source / RAW_FRAMES_FILE, mmap_mode="r") if is_raw else _decoded(written[0])
        np.save(folder / FRAMES_FILE, frames[evenly_spaced(len(frames))])
        if len(frames) > SAMPLED_FRAMES and keeps_all_frames(settings):
            np.save(folder / ALL_FRAMES_FILE, frames)
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        send(Warned(f"The command's video could not be kept ({cause}). The figures stand."))
        return
    send(Observed(facts={"frames_compressed": not is_raw}))
    if frames.shape[:3] != (asked := (settings.num_frames, settings.height, settings.width)):
        made, wanted = (" × ".join(map(str, shape)) for shape in (frames.shape[:3], asked))
        raise Refusal(f"The command made a video of {made}, and the settings say {wanted}. Make the two agree.")


def _decoded(path: Path) -> np.ndarray:
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.stack([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])
