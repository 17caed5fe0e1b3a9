"""Tells whether two programs began from the same noise, without which their videos cannot be compared."""

import zlib
from typing import Any

_VALUES = 256


def noise_sample(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """From the arguments of a scheduler's first update. It does not wait for the device."""
    latents = kwargs.get("sample", args[2] if len(args) > 2 else None)
    return None if latents is None else latents.flatten()[-_VALUES:].clone()


def noise_fingerprint(sample: Any) -> str | None:
    """Of the signs, which are the same in any precision."""
    return None if sample is None else f"{zlib.crc32(bytes((sample > 0).tolist())):08x}"
