"""Reads the pictures and videos that steer a run. Preflight reads them too, so a bad one is refused early.

A file's content says what it is. Its name may have any ending, or none, as in the hub's cache.
"""

from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from vidbench.errors import Refusal

# Their further pictures are previews, depth maps or layers, and not frames.
_STILL_FORMATS = ("MPO", "PSD")
# ffmpeg draws a text file as a terminal would show it.
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")


def read_image(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            return _as_rgb(image)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Refusal(f"{path} cannot be read as a picture: {_cause(error)}.") from None


def read_frames(path: str, count: int, size: tuple[int, int]) -> list[Image.Image]:
    """The first `count` frames, stretched to `size`. A still picture stands for all of them."""
    try:
        frames = [frame.resize(size) for frame in _picture_frames(path, count) or _video_frames(path, count)]
    except (OSError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise Refusal(f"{path} cannot be read as a video or a picture: {_cause(error)}.") from None
    if len(frames) not in (1, count):
        raise Refusal(
            f"{path} has {len(frames)} frames, and num_frames is {count}. Use a longer video or fewer frames."
        )
    return frames * (count // len(frames))


def _picture_frames(path: str, count: int) -> list[Image.Image]:
    """None of them if it is no picture. Pillow recognises an MPEG stream, but cannot decode it."""
    with suppress(UnidentifiedImageError), Image.open(path) as image:
        if image.format != "MPEG":
            wanted = 1 if image.format in _STILL_FORMATS else count
            return [_as_rgb(frame) for frame in islice(ImageSequence.Iterator(image), wanted)]
    return []


def _video_frames(path: str, count: int) -> list[Image.Image]:
    import imageio_ffmpeg  # Late, because few runs need it.

    # A playlist could otherwise name addresses on the network.
    decoded = imageio_ffmpeg.read_frames(str(Path(path).absolute()), input_params=["-protocol_whitelist", "file"])
    with closing(decoded):
        try:
            video = next(decoded)
        except OSError:
            raise ValueError("neither Pillow nor ffmpeg can decode it") from None
        if video["codec"].startswith(_TEXT_CODECS):
            raise ValueError("it is text")
        return [Image.frombytes("RGB", video["size"], frame) for frame in islice(decoded, count)]


def _as_rgb(image: Image.Image) -> Image.Image:
    upright = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        return upright.convert("RGB")
    import numpy as np  # Late, because it is slow to import.

    # Pillow's own conversion clips these at 255, which turns nearly all of a 16-bit picture white.
    values = np.asarray(upright)
    if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
        levels = values >> 8
    elif image.mode == "F" and ((values >= 0) & (values <= 1)).all():
        levels = (values * 255).round()
    else:
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, and nothing says which is white. "
            "Save it with 8 or 16 bits, or as floats from 0 to 1"
        )
    return Image.fromarray(levels.astype(np.uint8)).convert("RGB")


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
