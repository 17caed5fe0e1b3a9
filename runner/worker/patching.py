"""Changes to a pipeline that last for one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patched(target: Any, name: str, value: Any) -> Iterator[None]:
    previous = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, previous)


@contextmanager
def handing_over_at(pipeline: Any, boundary_ratio: float) -> Iterator[None]:
    """Moves the noise level below which a pipeline with two transformers uses the second."""
    published = pipeline.config.get("boundary_ratio")
    if published is None or pipeline.transformer is None or pipeline.transformer_2 is None:
        yield
        return
    pipeline.register_to_config(boundary_ratio=boundary_ratio)
    try:
        yield
    finally:
        pipeline.register_to_config(boundary_ratio=published)
