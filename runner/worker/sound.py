"""A video's sound: its sample rate, a WAV file, and the track in the MP4."""

import subprocess
from pathlib import Path

import imageio_ffmpeg
from scipy.io import wavfile
from torch import Tensor

from vidbench.pipelines.parts import Pipeline

# A vocoder may make a higher rate than its VAE works at.
_MAKERS = ("vocoder", "audio_vae", "sound_tokenizer")
_RATE_KEYS = ("output_sampling_rate", "sampling_rate", "sample_rate")


def sample_rate_of(pipeline: Pipeline) -> int | None:
    configs = [getattr(getattr(pipeline, name, None), "config", {}) for name in _MAKERS]
    return next((int(config[key]) for config in configs for key in _RATE_KEYS if key in config), None)


def write_wav(path: Path, sound: Tensor, rate: int | None) -> None:
    """`sound` is [channels, samples]."""
    if rate is None:
        raise ValueError("no model of this pipeline states a sample rate")
    wavfile.write(path, rate, sound.float().T.contiguous().numpy())


def write_with_sound(path: Path, video: Path, wav: Path) -> None:
    streams = ["-i", str(video), "-i", str(wav), "-c:v", "copy", "-c:a", "aac"]
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-y", "-v", "error", *streams, path], check=True)
