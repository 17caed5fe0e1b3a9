"""Results go to standard output, and everything else to standard error."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

import msgspec
from rich.console import Console, RenderableType

from runner.results.text import printable

_UNWRAPPED_COLUMNS = 1000


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    SLOWER = 3
    INTERRUPTED = 130


def say(message: str) -> None:
    with suppress(OSError):  # A terminal that has gone must not cost the run.
        print(printable(message), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    with _terminal_may_be_gone():
        print(msgspec.json.encode(value).decode(), flush=True)


def print_rich(renderable: RenderableType) -> None:
    with _terminal_may_be_gone():
        Console(width=None if sys.stdout.isatty() else _UNWRAPPED_COLUMNS).print(renderable)


@contextmanager
def _terminal_may_be_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        discard_output()


def discard_output() -> None:
    """This also keeps Python from complaining as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
