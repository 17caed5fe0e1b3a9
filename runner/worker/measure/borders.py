"""Where one step ends and the next begins, whatever the pipeline's loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.pipelines.schedulers import intercepting_updates


class SchedulerCall(NamedTuple):
    """A step ends with the first update after its passes. Others may follow, for the audio or for single frames."""

    scheduler: Any
    step: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    ends_a_step: bool

    def run(self) -> Any:
        return self.step(*self.args, **self.kwargs)


@contextmanager
def at_each_update(pipeline: Pipeline, workload: Workload, act: Callable[[SchedulerCall], Any]) -> Iterator[None]:
    """`act` makes the update. Every pipeline has these, and not every one has a step callback."""
    has_new_passes = True

    def note_pass(*_: Any) -> None:
        nonlocal has_new_passes
        has_new_passes = True

    def around(scheduler: Any, step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal has_new_passes
        # In a plain loop, a plugin may leave a step's passes out altogether.
        ends_a_step, has_new_passes = has_new_passes or workload.model.traits.plain_loop, False
        return act(SchedulerCall(scheduler, step, args, kwargs, ends_a_step))

    with ExitStack() as stack:
        for transformer in transformers_of(pipeline):
            stack.enter_context(transformer.register_forward_pre_hook(note_pass))
        stack.enter_context(intercepting_updates(pipeline, around))
        yield
