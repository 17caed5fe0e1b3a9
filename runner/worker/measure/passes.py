"""Runs the stock pipeline once, and finds the borders of its phases and steps from outside."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from runner.worker.measure.fresh_inputs import seed_of
from runner.worker.measure.profiler import StepProfiler
from runner.worker.measure.recording import Recorder
from runner.worker.measure.timeline import Timeline
from runner.worker.out_of_memory import is_out_of_memory
from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.pipelines.patching import patched
from vidbench.techniques.plugin import begin_pass

# So that a warm-up of two steps reaches a second transformer, whatever the schedule.
_EARLY_HANDOVER = 0.99


@dataclass(frozen=True)
class Output:
    """On the host, so that one pass adds nothing to the next one's memory. `video` is [frames, 3, H, W] in 0..1."""

    latents: Tensor
    video: Tensor | None
    is_finite: bool
    # Of the latents after each step. Only with several ranks, which must agree in them.
    norms: tuple[float, ...] = ()


class PipelinePasses:
    def __init__(self, pipeline: Pipeline, workload: Workload, timeline: Timeline, recorder: Recorder | None) -> None:
        self._pipeline, self._workload, self._timeline, self._recorder = pipeline, workload, timeline, recorder
        self._decode = workload.settings.scope == "pipeline" and timeline.rank == 0
        self._decode_failure: str | None = None

    @contextmanager
    def warmed_up(self) -> Iterator[None]:
        """If the video does not fit, the first repeat is still timed up to its decode, and fails there."""
        if steps := self._workload.settings.warmup_steps:
            with self._timeline.during("warmup"), handing_over_at(self._pipeline, _EARLY_HANDOVER):
                begin_pass(self._pipeline)
                warm_up = _Pass(self._timeline, steps, self._decode)
                try:
                    warm_up.run(self._pipeline, self._workload, seed_of(self._workload.settings, None))
                except RuntimeError as error:
                    if not (warm_up.has_denoised and is_out_of_memory(error)):
                        raise
                    traceback.print_exc()
                    self._decode, self._decode_failure = False, str(error)
            if self._decode_failure is not None:
                self._release_decoder()
        yield

    def timed(self, repeat: int, profiler: StepProfiler | None) -> Output:
        begin_pass(self._pipeline)
        steps = self._workload.settings.num_inference_steps
        with self._recorder.watching(self._pipeline) if self._recorder else nullcontext():
            timed_pass = _TimedPass(self._timeline, steps, self._decode, repeat, profiler)
            output = timed_pass.run(self._pipeline, self._workload, seed_of(self._workload.settings, repeat))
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


def after_each_step(pipeline: Pipeline, notify: Callable[[Tensor], None]) -> AbstractContextManager[None]:
    """Every pipeline calls `scheduler.step` once a step, and not every pipeline has a step callback."""
    step = pipeline.scheduler.step

    @wraps(step)  # Some pipelines read the signature.
    def step_and_notify(*args: Any, **kwargs: Any) -> Any:
        output = step(*args, **kwargs)
        notify(output[0])
        return output

    return patched(pipeline.scheduler, "step", step_and_notify)


class _Pass:
    def __init__(self, timeline: Timeline, steps: int, decode: bool) -> None:
        self.timeline, self.steps, self.decode = timeline, steps, decode
        self._steps_done: int | None = None
        self._last_sample: Tensor | None = None
        self._norms: list[Tensor] = []

    @property
    def has_denoised(self) -> bool:
        return self._last_sample is not None

    def run(self, pipeline: Pipeline, workload: Workload, seed: int) -> Output:
        self._settings = workload.settings
        arguments = workload.arguments(self.steps, seed) | {"output_type": "pt" if self.decode else "latent"}
        with ExitStack() as stack:
            stack.enter_context(after_each_step(pipeline, self._on_step))
            as_latents = stack.enter_context(workload.family.reading_latents(pipeline, workload.settings))
            for transformer in transformers_of(pipeline):
                stack.enter_context(transformer.register_forward_pre_hook(self._on_transformer_call))
            self.begin_encode()
            self.timeline.stage = "encode"
            returned = pipeline(**arguments).frames
        if self._steps_done != self.steps or self._last_sample is None:
            raise RuntimeError(f"The pipeline made {self._steps_done} scheduler steps where {self.steps} were asked.")
        self.end_decode()
        if workload.settings.placement == "shared":
            self.timeline.device.release_cache()  # Rank 0 is still decoding, on the same card.
        latents = (as_latents(self._last_sample) if self.decode else returned).float().cpu()
        video = returned[0].cpu() if self.decode else None
        # A NaN in any step is in the last latents. A frame at a time needs no copy of the video.
        is_finite = all(part.isfinite().all() for part in (latents, *(() if video is None else video)))
        return Output(latents, video, is_finite, tuple(float(norm.nan_to_num()) for norm in self._norms))

    def _on_transformer_call(self, module: object, args: object) -> None:
        if self._steps_done is None:
            self._steps_done = 0
            self.begin_denoise()
            self.timeline.stage = "denoise"
            self.timeline.begin_steps()

    def _on_step(self, sample: Tensor) -> None:
        if self._settings.processes > 1 and self._settings.check:
            self._norms.append(torch.linalg.vector_norm(sample, dtype=torch.float32))
        self.timeline.end_step()
        self._steps_done = (self._steps_done or 0) + 1
        self.end_step()
        if self._steps_done == self.steps:
            self._last_sample = sample
            self.timeline.end_steps()
            self.timeline.device.seed(self._settings.seed)  # Some decoders add noise, and the audit needs the same.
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
