"""Runs the stock pipeline once, and finds the borders of its phases and steps from outside."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from runner.worker.measure.profiler import StepProfiler
from runner.worker.measure.timeline import Timeline
from runner.worker.models.family import Pipeline, transformers_of
from runner.worker.out_of_memory import is_out_of_memory
from runner.worker.patching import handing_over_at, patched
from runner.worker.workload import Workload

# So that a warm-up of two steps reaches a second transformer, whatever the schedule.
_EARLY_HANDOVER = 0.99


class DecodeCall(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def on(self, device: torch.device | str) -> "DecodeCall":
        moved: DecodeCall = tree_map_only(Tensor, lambda tensor: tensor.to(device), self)
        return moved


@dataclass(frozen=True)
class Output:
    """On the host, so that one pass adds nothing to the next one's memory. `video` is [frames, 3, H, W] in 0..1."""

    latents: Tensor
    video: Tensor | None
    decode_call: DecodeCall | None = None


class PipelinePasses:
    def __init__(self, pipeline: Pipeline, workload: Workload, timeline: Timeline) -> None:
        self._pipeline, self._workload, self._timeline = pipeline, workload, timeline
        self._decode = workload.settings.scope == "pipeline" and timeline.rank == 0
        self._decode_failure: str | None = None

    @contextmanager
    def warmed_up(self) -> Iterator[None]:
        """If the video does not fit, the first repeat is still timed up to its decode, and fails there."""
        if steps := self._workload.settings.warmup_steps:
            with self._timeline.during("warmup"), handing_over_at(self._pipeline, _EARLY_HANDOVER):
                warm_up = _Pass(self._timeline, steps, self._decode)
                try:
                    warm_up.run(self._pipeline, self._workload)
                except RuntimeError as error:
                    if not (warm_up.has_denoised and is_out_of_memory(error)):
                        raise
                    traceback.print_exc()
                    self._decode, self._decode_failure = False, str(error)
            if self._decode_failure is not None:
                self._release_decoder()
        yield

    def timed(self, repeat: int, profiler: StepProfiler | None) -> Output:
        steps = self._workload.settings.num_inference_steps
        output = _TimedPass(self._timeline, steps, self._decode, repeat, profiler).run(self._pipeline, self._workload)
        if self._decode_failure is not None:
            self._timeline.begin("decode", repeat)
            raise torch.OutOfMemoryError(self._decode_failure)
        return output

    def _release_decoder(self) -> None:
        """What an aborted decode has left on the device would count as denoising's memory."""
        if hasattr(self._pipeline.vae, "clear_cache"):
            self._pipeline.vae.clear_cache()
        self._pipeline.maybe_free_model_hooks()
        gc.collect()
        self._timeline.device.release_cache()


def _after_each_step(pipeline: Pipeline, notify: Callable[[Tensor], None]) -> AbstractContextManager[None]:
    """Every pipeline calls `scheduler.step` once a step, and not every pipeline has a step callback."""
    step = pipeline.scheduler.step

    @wraps(step)  # Some pipelines read the signature.
    def step_and_notify(*args: Any, **kwargs: Any) -> Any:
        output = step(*args, **kwargs)
        notify(output[0])
        return output

    return patched(pipeline.scheduler, "step", step_and_notify)


def _noting_decode(vae: Any, calls: list[DecodeCall]) -> AbstractContextManager[None]:
    decode = vae.decode

    @wraps(decode)
    def note_and_decode(*args: Any, **kwargs: Any) -> Any:
        calls[:] = [DecodeCall(args, kwargs)]
        return decode(*args, **kwargs)

    return patched(vae, "decode", note_and_decode)


class _Pass:
    def __init__(self, timeline: Timeline, steps: int, decode: bool) -> None:
        self.timeline, self.steps, self.decode = timeline, steps, decode
        self._steps_done: int | None = None
        self._last_sample: Tensor | None = None

    @property
    def has_denoised(self) -> bool:
        return self._last_sample is not None

    def run(self, pipeline: Pipeline, workload: Workload) -> Output:
        arguments = workload.arguments(self.steps) | {"output_type": "pt" if self.decode else "latent"}
        decoded: list[DecodeCall] = []
        with ExitStack() as stack:
            if workload.settings.changes_decoder:
                stack.enter_context(_noting_decode(pipeline.vae, decoded))
            stack.enter_context(_after_each_step(pipeline, self._on_step))
            as_latents = stack.enter_context(workload.family.reading_latents(pipeline, workload.settings))
            for transformer in transformers_of(pipeline):
                stack.enter_context(transformer.register_forward_pre_hook(self._on_transformer_call))
            self.begin_encode()
            self.timeline.stage = "encode"
            returned = pipeline(**arguments).frames
        if self._steps_done != self.steps or self._last_sample is None:
            raise RuntimeError(f"The pipeline made {self._steps_done} scheduler steps where {self.steps} were asked.")
        self.end_decode()
        if not self.decode:
            return Output(returned.float().cpu(), None)
        decode_call = decoded[0].on("cpu") if decoded else None
        return Output(as_latents(self._last_sample).float().cpu(), returned[0].cpu(), decode_call)

    def _on_transformer_call(self, module: object, args: object) -> None:
        if self._steps_done is None:
            self._steps_done = 0
            self.begin_denoise()
            self.timeline.stage = "denoise"
            self.timeline.begin_steps()

    def _on_step(self, sample: Tensor) -> None:
        self.timeline.end_step()
        self._steps_done = (self._steps_done or 0) + 1
        self.end_step()
        if self._steps_done == self.steps:
            self._last_sample = sample
            self.timeline.end_steps()
            self.end_denoise()

    # The warm-up is one phase throughout, so only a timed pass acts at these borders.
    def begin_encode(self) -> None: ...
    def begin_denoise(self) -> None: ...
    def end_step(self) -> None: ...
    def end_denoise(self) -> None: ...
    def end_decode(self) -> None: ...


class _TimedPass(_Pass):
    def __init__(
        self, timeline: Timeline, steps: int, decode: bool, repeat: int, profiler: StepProfiler | None
    ) -> None:
        super().__init__(timeline, steps, decode)
        self.repeat, self.profiler = repeat, profiler

    def begin_encode(self) -> None:
        self.timeline.begin("encode", self.repeat)

    def begin_denoise(self) -> None:
        self.timeline.end()
        if self.profiler:
            self.profiler.start()
        self.timeline.begin("denoise", self.repeat)

    def end_step(self) -> None:
        if self.profiler:
            self.profiler.end_step()

    def end_denoise(self) -> None:
        self.timeline.end()
        if self.profiler:
            self.profiler.finish()
        if self.decode:
            self.timeline.begin("decode", self.repeat)

    def end_decode(self) -> None:
        if self.decode:
            self.timeline.end()
