"""Results go to standard output, and everything else to standard error."""

import errno
import os
import sys
from enum import IntEnum
from typing import TextIO

import msgspec
from rich.console import Console, RenderableType

from runner.results.text import printable, without_raw_controls

_UNWRAPPED_COLUMNS = 1000


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    SLOWER = 3
    INTERRUPTED = 130


def say(message: str) -> None:
    _write(sys.stderr, printable(message) + "\n")


def print_text(text: str) -> None:
    _write(sys.stdout, text)


def print_json(value: object) -> None:
    print_text(without_raw_controls(msgspec.json.encode(value).decode()) + "\n")


def print_rich(renderable: RenderableType) -> None:
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED_COLUMNS)
    with console.capture() as drawn:
        console.print(renderable)
    print_text(drawn.get())


def _write(stream: TextIO, text: str) -> None:
    """A terminal or a reader that has gone must cost neither the run nor its exit status."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EPIPE) and stream is sys.stdout:
            raise
        discard(stream)


def discard(stream: TextIO) -> None:
    """This also keeps Python from complaining as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
