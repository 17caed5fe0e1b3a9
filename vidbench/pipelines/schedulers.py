"""Sees every update that a pipeline's schedulers make, also those of a copy that the pipeline takes for its audio."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from vidbench.pipelines.parts import Pipeline
from vidbench.pipelines.patching import patched

# Gets the scheduler, its `step`, and the arguments for that by position and by name.
Around = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def intercepting_updates(pipeline: Pipeline, around: Around) -> Iterator[None]:
    found = (getattr(pipeline, name, None) for name in ("scheduler", "audio_scheduler"))
    with ExitStack() as stack:
        for scheduler in {one for one in found if one is not None}:
            stack.enter_context(patched(scheduler, "step", _Intercepted(scheduler, scheduler.step, around)))
        yield


class _Intercepted:
    """A function would be carried into a copy of the scheduler as it is, and would go on advancing the original."""

    def __init__(self, scheduler: Any, step: Callable[..., Any], around: Around) -> None:
        self._scheduler, self._around = scheduler, around
        self.__wrapped__ = step  # Some pipelines read the signature.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._scheduler, self.__wrapped__, args, kwargs)

    def __deepcopy__(self, copies: dict[int, Any]) -> "_Intercepted":
        scheduler, step = (copy.deepcopy(one, copies) for one in (self._scheduler, self.__wrapped__))
        return _Intercepted(scheduler, step, self._around)
