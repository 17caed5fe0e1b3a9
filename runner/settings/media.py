"""Reads the pictures and videos that steer a run. Preflight reads them too, so a bad one is refused early."""

from itertools import islice
from pathlib import Path

from PIL import Image, ImageOps, ImageSequence

from runner.errors import Refusal


def read_image(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise Refusal(f"{path} cannot be read as a picture: {_cause(error)}.") from None


def read_frames(path: str, count: int, size: tuple[int, int]) -> list[Image.Image]:
    """The first `count` frames, stretched to `size`. A still picture stands for all of them."""
    try:
        frames = [frame.convert("RGB").resize(size) for frame in _first_frames(path, count)]
    except (OSError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise Refusal(f"{path} cannot be read as a video or a picture: {_cause(error)}.") from None
    if len(frames) not in (1, count):
        raise Refusal(
            f"{path} has {len(frames)} frames, and num_frames is {count}. Use a longer video or fewer frames."
        )
    return frames * (count // len(frames))


def _first_frames(path: str, count: int) -> list[Image.Image]:
    if Path(path).suffix.lower() in Image.registered_extensions():
        with Image.open(path) as image:
            return [ImageOps.exif_transpose(frame) for frame in islice(ImageSequence.Iterator(image), count)]
    import imageio.v2 as imageio  # Late, because it brings numpy and few runs need it.

    with imageio.get_reader(Path(path), "ffmpeg") as video:
        return [Image.fromarray(frame) for frame in islice(video.iter_data(), count)]


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
