"""A run's `events.jsonl`. Its writer holds a lock on it, which is how readers know that the run is alive."""

import fcntl
from pathlib import Path
from types import TracebackType

from runner.events import Event, EventStream, encode_event
from runner.results.state import RunState

JOURNAL = "events.jsonl"


class JournalWriter:
    """Appends events, and folds them into `state` as it goes."""

    def __init__(self, folder: Path) -> None:
        self.state = RunState()
        self._file = (folder / JOURNAL).open("xb")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def append(self, event: Event) -> None:
        self.state.apply(event)
        self._file.write(encode_event(event))
        self._file.flush()

    def __enter__(self) -> "JournalWriter":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._file.close()


class JournalReader:
    """Follows a journal. A line that is still being written, or was cut off, is left out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = RunState()
        self._offset = 0
        self._stream = EventStream()

    def catch_up(self) -> list[Event]:
        """Folds in what was appended since the last call, and returns it."""
        alive = is_alive(self.folder)  # Asked first: a writer that is gone by now has written all it ever will.
        with (self.folder / JOURNAL).open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        self._offset += len(data)
        events = self._stream.feed(data)
        for event in events:
            self.state.apply(event)
        if not alive and not self.state.finished:
            self.state.status = "interrupted"
        return events


def is_alive(folder: Path) -> bool:
    try:
        with (folder / JOURNAL).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    return False
