"""Copies the workers' output to `run.log`, without tokens."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from runner.redaction import redact, secrets_pattern

_READ_BYTES = 1 << 16
_LONGEST_HELD_LINE = 4096
_DRAIN_S = 2


class RunLog:
    """Processes write to `pipe`. On a full disk their output is dropped, so that they never wait for it."""

    def __init__(self, path: Path) -> None:
        self.written_at = 0.0
        self.last_error = ""
        self._file = path.open("ab", buffering=0)
        self._secrets = secrets_pattern()
        self._reading, self.pipe = os.pipe()
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()

    def close(self) -> None:
        os.close(self.pipe)
        self._copier.join(_DRAIN_S)

    def write(self, data: bytes) -> None:
        text = redact(data.decode(errors="replace"), self._secrets)
        with suppress(OSError, ValueError):
            self._file.write(text.encode())
        self.last_error = next(
            (line for line in reversed(text.splitlines()) if re.match(r"[\w.]+Error: ", line)), self.last_error
        )

    def _copy(self) -> None:
        held = b""
        with self._file, os.fdopen(self._reading, "rb", buffering=0) as pipe:
            while data := pipe.read(_READ_BYTES):
                self.written_at, held = time.monotonic(), held + data
                # A token could lie across two reads, so an unfinished line waits for its end.
                end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
                if len(held) - end > _LONGEST_HELD_LINE:
                    end = max(end, held.rfind(b" ") + 1) if len(held) < _READ_BYTES * 2 else len(held)
                self.write(held[:end])
                held = held[end:]
            self.write(held)
