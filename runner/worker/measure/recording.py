"""Records what the timed repeats really computed, at the borders of the transformer and the scheduler."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from runner.worker.measure.borders import SchedulerCall, at_each_update
from runner.worker.measure.host_copies import HostCopier
from runner.worker.measure.one_pass import Output
from runner.worker.measure.rows import keeps_state, tensors_in
from runner.worker.measure.timeline import Timeline
from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.settings.schema import Settings

# Beside the last one. Skipped work is quick, so these are the quickest.
_EARLIER_REPEATS_KEPT = 3
_FRAMES_OF_EARLIER_REPEATS = 12


class Update(NamedTuple):
    """What went into the scheduler, under its names for them."""

    model_output: Tensor
    timestep: Tensor
    sample: Tensor


class RecordedUpdate(NamedTuple):
    """`given` is None for a scheduler that does not take diffusers' usual arguments."""

    given: Update | None
    latents: Tensor


class RecordedStep(NamedTuple):
    """`passes` are the transformer's outputs, as it returned them."""

    passes: list[Any]
    updates: list[RecordedUpdate]


@dataclass(eq=False)
class Trajectory:
    """`video` has every `frame_stride`-th frame."""

    repeat: int
    steps: list[RecordedStep] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)
    latents: Tensor | None = None
    video: Tensor | None = None
    audio: Tensor | None = None
    frame_stride: int = 1

    @property
    def is_whole(self) -> bool:
        return len(self.steps) >= len(self.step_ms)

    @property
    def size_bytes(self) -> int:
        return bytes_in([self.steps, self.latents, self.video, self.audio])


def bytes_in(tree: object) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))


def read_update(call: SchedulerCall) -> Update | None:
    try:
        given = inspect.signature(type(call.scheduler).step).bind(None, *call.args, **call.kwargs).arguments
        timestep = 0 if given.get("timestep") is None else given["timestep"]
        return Update(given["model_output"], torch.as_tensor(timestep), given["sample"])
    except (TypeError, KeyError):
        return None


@contextmanager
def watching_steps(
    pipeline: Pipeline, workload: Workload, keep: Callable[[Any], Any], most: float = math.inf
) -> Iterator[list[RecordedStep]]:
    """Gives a list that gains each of the first `most` steps. `keep` copies the tensors in what it is given."""
    steps: list[RecordedStep] = []
    passes: list[Any] = []
    seen = 0

    def record(call: SchedulerCall) -> Any:
        nonlocal seen
        seen += call.ends_a_step
        if seen > most:
            passes.clear()
            return call.run()
        if call.ends_a_step:
            # Only now, because batched guidance fills the first pass's output during the second.
            steps.append(RecordedStep(keep(passes), []))
            passes.clear()
        given, output = keep(read_update(call)), call.run()
        steps[-1].updates.append(RecordedUpdate(given, keep(output[0])))
        return output

    def note_pass(_: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        passes.append(tensors_in(output)[:1] if keeps_state(kwargs) else output)

    with ExitStack() as stack:
        for transformer in transformers_of(pipeline):
            stack.enter_context(transformer.register_forward_hook(note_pass, with_kwargs=True))
        stack.enter_context(at_each_update(pipeline, workload, record))
        yield steps


class Recorder:
    """If the host cannot hold all steps of a repeat, it has the first ones."""

    def __init__(self, settings: Settings, timeline: Timeline, step_bytes: int) -> None:
        self._settings, self._timeline = settings, timeline
        self._kept = settings.repeats if settings.audit == "all" else _EARLIER_REPEATS_KEPT
        affordable = psutil.virtual_memory().available // 2 // (step_bytes * min(settings.repeats, self._kept + 1))
        self._steps = max(affordable, 1)
        self._copier = HostCopier(timeline.device.torch, min(settings.num_inference_steps, self._steps) * step_bytes)
        self._current: list[RecordedStep] = []
        self._other_bytes = timeline.host_bytes_of_the_check
        self.trajectories: list[Trajectory] = []
        self._account()

    @contextmanager
    def watching(self, pipeline: Pipeline, workload: Workload) -> Iterator[None]:
        with watching_steps(pipeline, workload, self._keep, self._steps) as self._current:
            yield

    def record_passes(self, outputs: list[Any]) -> None:
        """A step of the forward scope."""
        if len(self._current) < self._steps:
            self._current.append(RecordedStep(self._keep(outputs), []))

    def end_repeat(self, repeat: int, output: Output) -> None:
        """Outside the timing, with the device idle."""
        step_ms, video = list(self._timeline.step_ms), output.video
        trajectory = Trajectory(repeat, self._current, step_ms, output.latents, video, output.audio)
        if repeat < self._settings.repeats - 1:
            trajectory.steps = tree_map_only(Tensor, _unpinned, self._current)
            if video is not None:
                trajectory.frame_stride = max((video.shape[1] - 1) // _FRAMES_OF_EARLIER_REPEATS, 1)
                trajectory.video = video[:, :: trajectory.frame_stride].clone()
            quickest = sorted([*self.trajectories, trajectory], key=lambda one: sum(one.step_ms))[: self._kept]
            self.trajectories = sorted(quickest, key=lambda one: one.repeat)
            self._copier.rewind()
            self._account()
        else:
            self.trajectories.append(trajectory)
        self._current = []

    def _keep(self, tree: Any) -> Any:
        copies = tree_map_only(Tensor, self._copier.copy, tree)
        self._timeline.host_bytes_of_the_check = self._earlier_bytes + self._copier.size_bytes
        return copies

    def _account(self) -> None:
        self._earlier_bytes = self._other_bytes + sum(one.size_bytes for one in self.trajectories)
        self._timeline.host_bytes_of_the_check = self._earlier_bytes + self._copier.size_bytes


def _unpinned(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
