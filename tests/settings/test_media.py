"""Pictures and videos as people really save them."""

import subprocess

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from vidbench.errors import Refusal
from vidbench.settings.media import read_frames, read_image

RAMP = np.linspace(300, 65535, 32 * 16).round().astype(np.uint16).reshape(16, 32)
GREYS = [20 * index for index in range(1, 10)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("depth.png", RAMP),
        ("depth.tiff", RAMP),
        ("big_endian.tiff", RAMP.astype(">u2")),
        ("depth.pgm", RAMP),
        ("floats.tiff", (RAMP >> 8).astype(np.float32) / 255),
    ],
)
def test_a_deep_picture_gives_what_the_8_bit_one_gives(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    expected = np.repeat((RAMP >> 8)[..., None], 3, axis=2)
    assert np.array_equal(read_image(str(tmp_path / name)), expected)
    assert np.array_equal(read_frames(str(tmp_path / name), 9, (32, 16))[8], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_picture_without_a_known_white_is_refused(tmp_path, dtype):
    Image.fromarray(RAMP.astype(dtype)).save(tmp_path / "metres.tiff")
    with pytest.raises(Refusal, match="from 300 to 65535, and nothing says which is white"):
        read_image(str(tmp_path / "metres.tiff"))


@pytest.mark.parametrize(
    ("container", "name"),
    [
        ("mp4", "3f9a1c"),
        ("mpeg", "a.mpg"),
        ("mpeg2video", "a.mpeg"),
        ("mp4", "a.m4v"),
        ("mp4", "a.png"),
        ("gif", "a.mp4"),
    ],
)
def test_a_video_is_read_whatever_its_name(tmp_path, container, name):
    raw = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "32x16", "-r", "25", "-i", "-"]
    frames = b"".join(bytes([grey]) * 32 * 16 for grey in GREYS)
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *raw, "-f", container, tmp_path / name]
    subprocess.run(command, input=frames, check=True)
    assert [np.mean(frame) for frame in read_frames(str(tmp_path / name), 9, (8, 8))] == pytest.approx(GREYS, abs=3)


def test_a_phones_jpeg_with_a_second_picture_is_a_still(tmp_path):
    photo, preview = (Image.new("RGB", (32, 16), (grey,) * 3) for grey in (200, 10))
    photo.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[preview])
    assert [np.mean(frame) for frame in read_frames(str(tmp_path / "phone.jpg"), 9, (8, 8))] == [200] * 9


@pytest.mark.parametrize(("name", "content"), [("notes.txt", "a line of text\n" * 500), ("empty.mp4", "")])
def test_what_is_no_video_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(Refusal, match="cannot be read as a video or a picture"):
        read_frames(str(tmp_path / name), 1, (8, 8))
