"""How far the latest search has come, in a file that the dashboard follows."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from vidbench.home import home, write_atomically


class Point(msgspec.Struct, frozen=True):
    """A candidate. One that is exact, or has not been measured, has no `psnr_db`."""

    name: str
    speedup: float
    psnr_db: float | None
    meets_the_limits: bool
    is_best: bool


class LiveSearch(msgspec.Struct, frozen=True):
    """`report` is Markdown, and is there once the search has ended."""

    preset: str
    min_psnr_db: float | None
    points: list[Point]
    activity: str
    budget_left_s: float
    # When the current run began. The budget stands still while a run waits for its devices.
    running_since: float | None = None
    report: str = ""
    pid: int = msgspec.field(default_factory=os.getpid)

    @property
    def seconds_left(self) -> float:
        spent_s = 0 if self.running_since is None else time.time() - self.running_since
        return max(self.budget_left_s - spent_s, 0)

    @property
    def was_killed(self) -> bool:
        return not self.report and not psutil.pid_exists(self.pid)


def publish(search: LiveSearch) -> None:
    with suppress(OSError):  # The search does not depend on it.
        write_atomically(_path(), msgspec.json.encode(search))


def publish_start(at: float) -> None:
    """Of the current run."""
    if (search := latest_search()) and search.pid == os.getpid():
        publish(replace(search, running_since=at))


def latest_search() -> LiveSearch | None:
    try:
        return msgspec.json.decode(_path().read_bytes(), type=LiveSearch)
    except (OSError, ValueError):
        return None


def _path() -> Path:
    return home() / "tuning" / "latest.json"
