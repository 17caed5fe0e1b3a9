"""Tells a technique how far the running call has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from vidbench.pipelines.calls import Calls
from vidbench.pipelines.parts import Pipeline
from vidbench.pipelines.schedulers import intercepting_updates


class Steps:
    """`notes` are for what holds throughout a call, and are emptied before each."""

    def __init__(self, calls: Calls) -> None:
        self.done, self._calls = 0, calls
        self.notes: dict[object, Any] = {}
        calls.around_each(self._counting)

    @property
    def total(self) -> int:
        """0 outside a call."""
        return 0 if self._calls.pipeline is None else len(self._calls.pipeline.scheduler.timesteps)

    @contextmanager
    def _counting(self, pipeline: Pipeline) -> Iterator[None]:
        def count(scheduler: Any, step: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            self.done += scheduler is pipeline.scheduler
            return step(*args, **kwargs)

        self.done, self.notes = 0, {}
        with intercepting_updates(pipeline, count):
            yield
