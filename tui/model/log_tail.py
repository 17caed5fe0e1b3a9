"""The end of a run's log, or of its lines that match a search, in bounded time and memory."""

import re
from collections import deque
from pathlib import Path

LINES_KEPT = 10_000
_LINE_BYTES = 1_000
_READ_BYTES = 1 << 20
_COLOUR_CODES = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


class LogTail:
    """Without a search it skips what a flood has buried. With one it reads the whole file, a piece at each call."""

    def __init__(self, path: Path, search: str = "") -> None:
        self.path, self.search = path, search
        self.lines: deque[str] = deque(maxlen=LINES_KEPT)
        self.count = 0
        self.has_skipped = self.is_behind = False
        self._offset = 0
        self._unfinished = b""

    @property
    def last_line(self) -> str:
        """The line that is still being written, such as a progress bar."""
        line = _as_text(self._unfinished)
        return line if self.search.casefold() in line.casefold() else ""

    def catch_up(self) -> bool:
        """Whether there was anything new."""
        try:
            size = self.path.stat().st_size
            if size <= self._offset:
                return False
            skips = not self.search and size - self._offset > _READ_BYTES
            with self.path.open("rb") as file:
                file.seek(size - _READ_BYTES if skips else self._offset)
                data = file.read(_READ_BYTES)
                self._offset = file.tell()
        except OSError:
            return False
        if skips:
            self.lines.clear()
            self._unfinished, self.has_skipped, data = b"", True, data.partition(b"\n")[2]
        self.is_behind = self._offset < size
        *whole, unfinished = (self._unfinished + data).split(b"\n")
        self._unfinished = _last_drawn(unfinished)[:_LINE_BYTES] + b"\r" * unfinished.endswith(b"\r")
        self._keep(whole)
        return True

    def _keep(self, whole: list[bytes]) -> None:
        if wanted := self.search.casefold():
            whole = [line for line in whole if wanted in line.decode(errors="replace").casefold()]
        self.count += len(whole)
        self.lines += map(_as_text, whole[-LINES_KEPT:])


def _last_drawn(line: bytes) -> bytes:
    """A progress bar draws over itself after each carriage return."""
    return line.rstrip(b"\r").rpartition(b"\r")[2]


def _as_text(line: bytes) -> str:
    return _COLOUR_CODES.sub(b"", _last_drawn(line)[:_LINE_BYTES]).decode(errors="replace")
