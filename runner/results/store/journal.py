"""A run's `events.jsonl`. Its writer holds a lock on it, which is how readers know that the run is alive.

A run that was submitted as a job is also alive while Slurm lists it.
"""

import fcntl
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from runner.events import FORMAT, Event, Failed, RunEnded, RunQueued, RunWaiting, decode_event, encode_event
from runner.faults import Fault
from runner.framing import LineStream
from runner.results.store.state import RunState
from runner.slurm_jobs import ending_of, is_open, listed_job
from vidbench.home import JOURNAL_FILE

JOURNAL = JOURNAL_FILE
_RESERVE_BYTES = 1 << 20
_READ_BYTES = 1 << 20


class NewerFormat(ValueError):
    pass


class _Versioned(msgspec.Struct):
    format: int


class JournalWriter:
    """Appends events, and folds them into `state` as it goes. A full disk fails the run, and raises nothing."""

    def __init__(self, folder: Path, goes_on: bool = False) -> None:
        """A job `goes_on` with the journal that its submission began."""
        self.state = RunState()
        self._file = (folder / JOURNAL).open("ab" if goes_on else "xb", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        for line in (folder / JOURNAL).read_bytes().splitlines():
            self.state.apply(decode_event(line))
        self._unwritten = bytearray()
        self._has_failed = False
        # Room for the end of the journal and for the result, kept in a file without a name.
        self._reserve = ExitStack()
        with suppress(OSError):
            reserve = self._reserve.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)

    def append(self, event: Event) -> None:
        self.state.apply(event)
        self._unwritten += encode_event(event)
        if isinstance(event, RunEnded):
            self._reserve.close()
        try:
            while self._unwritten:
                del self._unwritten[: self._file.write(self._unwritten)]
        except OSError as error:
            if not self._has_failed and not self.state.finished:
                self._has_failed = True
                self.append(Failed(None, self.state.lead.phase, f"{JOURNAL} cannot be written: {error.strerror}."))

    def __enter__(self) -> "JournalWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._reserve.close()
        with suppress(OSError):
            self._file.close()


class JournalReader:
    """Follows a journal. It stops at a damaged line, because a step that is missing would shift all later ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = RunState()
        self.damage = ""
        self._offset = self._lines_read = 0
        self._lines = LineStream()

    def catch_up(self) -> list[Event]:
        """Folds in what was appended since the last call, and returns it."""
        alive = is_alive(self.folder)  # Asked first: a writer that is gone by now has written all it ever will.
        events: list[Event] = []
        with (self.folder / JOURNAL).open("rb") as file:
            file.seek(self._offset)
            while not self.damage and (data := file.read(_READ_BYTES)):
                self._offset += len(data)
                self._fold(data, events)
        if not self.state.finished and self.state.queued:
            for event in self._news_from_slurm(alive):
                self.state.apply(event)
                events.append(event)
        if not alive and not self.state.finished:
            self.state.status = "interrupted"
            if self._lines.unfinished and not self.damage:
                self.damage = f"{JOURNAL} is cut off in line {self._lines_read + 1}"
        return events

    def _news_from_slurm(self, alive: bool) -> list[Event]:
        """What a job that has not begun, or has been killed, cannot write down."""
        at = self.state.last_event_at or 0
        if not alive and is_open(self.folder):
            status, cause = ending_of(self.folder)
            return [Failed(None, self.state.lead.phase, cause, kind=Fault.SLURM, at=at), RunEnded(status, at=at)]
        job = listed_job(self.folder) if self.state.status == "queued" else None
        if job is None or job.state == "RUNNING":
            return []
        why = [f"Slurm job {job.id}" if job.reason == "None" else f"Slurm job {job.id} ({job.reason})"]
        return [] if why == self.state.waiting_behind else [RunWaiting(why, at=at)]

    def _fold(self, data: bytes, events: list[Event]) -> None:
        try:
            for line in self._lines.feed(data):
                if not self._lines_read:
                    check_format(line)
                event = decode_event(line)
                if isinstance(event, RunQueued) == bool(self._lines_read):
                    raise ValueError("only the first line has the run's settings")
                self.state.apply(event)
                events.append(event)
                self._lines_read += 1
        except (ValueError, RecursionError) as error:
            if not self._lines_read:
                raise error if isinstance(error, ValueError) else ValueError(error) from None
            self.damage = f"{JOURNAL} is damaged in line {self._lines_read + 1} ({error})"


def check_format(stored: bytes) -> None:
    if (version := msgspec.json.decode(stored, type=_Versioned).format) > FORMAT:
        raise NewerFormat(f"it has format {version}, and this vidbench reads up to {FORMAT}. Upgrade vidbench")


def is_alive(folder: Path) -> bool:
    try:
        with (folder / JOURNAL).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    return listed_job(folder) is not None
