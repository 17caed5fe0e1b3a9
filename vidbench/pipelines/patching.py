"""Changes to a pipeline that last for one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patched(target: Any, name: str, value: Any) -> Iterator[None]:
    previous = getattr(target, name)
    # A method that came from the class goes back to coming from there.
    was_inherited = name not in vars(target) and hasattr(type(target), name)
    setattr(target, name, value)
    try:
        yield
    finally:
        if was_inherited:
            delattr(target, name)
        else:
            setattr(target, name, previous)
