"""Gets the stock decoder through a video that it has no room for, and compares frames."""

import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from torch import Tensor

from runner.worker.check.room import Room
from vidbench.layers.decoder_strips import in_strips
from vidbench.pipelines.patching import patched

# A prime, so that a run's own strips are unlikely to have the same borders.
_STRIPS = 7


class DecodeTooLarge(Exception):
    pass


def making_room_to_decode(vae: Any, room: Room) -> AbstractContextManager[None]:
    """First the transformers leave the card. If that is not enough, Wan's decoder runs in strips."""
    whole = vae.decode
    ways = [whole, in_strips(vae, whole, lambda _: _STRIPS)] if isinstance(vae, AutoencoderKLWan) else [whole]

    def decode(*args: Any, **kwargs: Any) -> Any:
        for way in ways:
            room.clear()
            try:
                return room.attempt(lambda: way(*args, **kwargs))  # noqa: B023
            except torch.OutOfMemoryError:
                continue
        raise DecodeTooLarge

    return patched(vae, "decode", decode)


def frames_error(ours: Tensor, expected: Tensor) -> float:
    """Root mean square, on a scale of 0 to 1. A frame at a time, because the card may be nearly full."""
    if ours.shape != expected.shape:
        return math.inf
    squares = [
        (frame.to(other.device).float() - other.float()).square().mean()
        for video, others in zip(ours, expected, strict=True)
        for frame, other in zip(video, others, strict=True)
    ]
    return float(torch.stack(squares).mean().sqrt())
