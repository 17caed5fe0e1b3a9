"""The real dashboard on a pseudo-terminal."""

import fcntl
import os
import select
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import contextmanager

import psutil

from tests.support.program import wait_until


class Terminal:
    """`received` holds each piece of output with the time at which it came."""

    def __init__(self, columns=120, lines=40, program=None, **variables):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.started_at, self.received, self._is_open = time.time(), [], True
        self.process = subprocess.Popen(
            [program] if program else [sys.executable, "-c", "from tui.main import main; raise SystemExit(main())"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=environment | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | variables,
            start_new_session=True,
        )
        os.close(slave)
        self.usage = psutil.Process(self.process.pid)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.process.kill()
        self.process.wait()

    def hang_up(self):
        """As a dropped connection does. The dashboard has no controlling terminal, so it gets no signal."""
        if self._is_open:
            self._is_open = False
            self._reader.join()
            os.close(self._master)

    def press(self, keys):
        pressed_at = time.time()
        os.write(self._master, keys.encode())
        return pressed_at

    def seen_at(self, text, since=0):
        """When `text` first came after `since`."""
        return wait_until(lambda: self.has_shown(text, since))

    def has_shown(self, text, since=0):
        before = b""
        for at, piece in list(self.received):
            if at >= since:
                if text.encode() in before + piece:
                    return at
                before = piece[-200:]
        return None

    def _read(self):
        while self._is_open:
            if select.select([self._master], [], [], 0.1)[0]:
                try:
                    piece = os.read(self._master, 1 << 20)
                except OSError:
                    return
                self.received.append((time.time(), piece))


@contextmanager
def following(preset):
    """A dashboard on its live screen, which must have shown a run of `preset` by the end."""
    with Terminal() as terminal:
        terminal.seen_at("Presets")
        since = terminal.press("2")
        yield
        assert terminal.has_shown(preset, since) and terminal.has_shown("DENOISE", since)
