"""Keeps what was measured of a pair of files, because a long video takes many seconds."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from vidbench.home import home, write_atomically

Score = TypeVar("Score")

# Raise it when a measure changes.
_VERSION = 1


def recall(measure: str, files: Sequence[Path], kind: type[Score]) -> Score | None:
    try:
        return msgspec.json.decode(_entry(measure, files).read_bytes(), type=kind)
    except (OSError, ValueError):
        return None


def remember(measure: str, files: Sequence[Path], score: object) -> None:
    with suppress(OSError):
        write_atomically(_entry(measure, files), msgspec.json.encode(score))


def _entry(measure: str, files: Sequence[Path]) -> Path:
    states = [(str(file.resolve()), (stat := file.stat()).st_size, stat.st_ctime_ns) for file in files]
    return home() / "cache" / "scores" / hashlib.sha256(repr((_VERSION, measure, states)).encode()).hexdigest()[:32]
