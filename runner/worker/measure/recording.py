"""Records what the timed repeats really computed, at the borders of the transformer and the scheduler."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from runner.worker.measure.host_copies import HostCopier
from runner.worker.measure.timeline import Timeline
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.pipelines.patching import patched
from vidbench.settings.schema import Settings

# Beside the last one. Skipped work is quick, so these are the quickest.
_EARLIER_REPEATS_KEPT = 3
_FRAMES_OF_EARLIER_REPEATS = 12


class Update(NamedTuple):
    """What went into the scheduler, under its names for them."""

    model_output: Tensor
    timestep: Tensor
    sample: Tensor


class RecordedStep(NamedTuple):
    """`passes` are the transformer's outputs. The rest is None where no scheduler of the stock kind was called."""

    passes: list[Tensor]
    update: Update | None = None
    latents: Tensor | None = None


@dataclass(eq=False)
class Trajectory:
    """`video` has every `frame_stride`-th frame."""

    repeat: int
    steps: list[RecordedStep] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)
    latents: Tensor | None = None
    video: Tensor | None = None
    frame_stride: int = 1

    @property
    def size_bytes(self) -> int:
        return bytes_in([self.steps, self.latents, self.video])


def bytes_in(tree: object) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))


def read_update(stock_scheduler: type[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Update | None:
    try:
        given = inspect.signature(stock_scheduler.step).bind(None, *args, **kwargs).arguments
        return Update(*(torch.as_tensor(given[name]) for name in Update._fields))
    except (TypeError, KeyError):
        return None


@contextmanager
def watching_steps(
    pipeline: Pipeline, stock_scheduler: type, keep: Callable[[Any], Any]
) -> Iterator[list[RecordedStep]]:
    """Gives a list that gains each step. `keep` copies the tensors in what it is given."""
    steps: list[RecordedStep] = []
    passes: list[Tensor] = []
    step = pipeline.scheduler.step

    @wraps(step)
    def step_and_record(*args: Any, **kwargs: Any) -> Any:
        # Only now, because batched guidance fills the first pass's output during the second.
        before = keep((passes, read_update(stock_scheduler, args, kwargs)))
        passes.clear()
        output = step(*args, **kwargs)
        if before:
            steps.append(RecordedStep(before[0], before[1], keep(output[0])))
        return output

    with ExitStack() as stack:
        for transformer in transformers_of(pipeline):
            stack.enter_context(transformer.register_forward_hook(lambda _, args, output: passes.append(output[0])))
        stack.enter_context(patched(pipeline.scheduler, "step", step_and_record))
        yield steps


class Recorder:
    """If the host cannot hold all steps of a repeat, it has the first ones."""

    def __init__(self, settings: Settings, timeline: Timeline, stock_scheduler: type, step_bytes: int) -> None:
        self._settings, self._timeline, self._stock_scheduler = settings, timeline, stock_scheduler
        self._kept = settings.repeats if settings.audit == "all" else _EARLIER_REPEATS_KEPT
        affordable = psutil.virtual_memory().available // 2 // (step_bytes * min(settings.repeats, self._kept + 1))
        self._steps = min(settings.num_inference_steps, max(affordable, 1))
        self._copier = HostCopier(timeline.device.torch, self._steps * step_bytes)
        self._current: list[RecordedStep] = []
        self._other_bytes = timeline.host_bytes_of_the_check
        self.trajectories: list[Trajectory] = []
        self._account()

    @contextmanager
    def watching(self, pipeline: Pipeline) -> Iterator[None]:
        with watching_steps(pipeline, self._stock_scheduler, self._keep) as self._current:
            yield

    def record_passes(self, outputs: list[Tensor]) -> None:
        """A step of the forward scope."""
        if passes := self._keep(outputs):
            self._current.append(RecordedStep(passes))

    def end_repeat(self, repeat: int, latents: Tensor, video: Tensor | None) -> None:
        """Outside the timing, with the device idle."""
        trajectory = Trajectory(repeat, self._current, list(self._timeline.step_ms), latents, video)
        if repeat < self._settings.repeats - 1:
            trajectory.steps = tree_map_only(Tensor, _unpinned, self._current)
            if video is not None:
                trajectory.frame_stride = max((len(video) - 1) // _FRAMES_OF_EARLIER_REPEATS, 1)
                trajectory.video = video[:: trajectory.frame_stride].clone()
            quickest = sorted([*self.trajectories, trajectory], key=lambda one: sum(one.step_ms))[: self._kept]
            self.trajectories = sorted(quickest, key=lambda one: one.repeat)
            self._copier.rewind()
            self._account()
        else:
            self.trajectories.append(trajectory)
        self._current = []

    def _keep(self, tree: Any) -> Any:
        if len(self._current) >= self._steps:
            return None
        copies = tree_map_only(Tensor, self._copier.copy, tree)
        self._timeline.host_bytes_of_the_check = self._earlier_bytes + self._copier.size_bytes
        return copies

    def _account(self) -> None:
        self._earlier_bytes = self._other_bytes + sum(one.size_bytes for one in self.trajectories)
        self._timeline.host_bytes_of_the_check = self._earlier_bytes + self._copier.size_bytes


def _unpinned(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
