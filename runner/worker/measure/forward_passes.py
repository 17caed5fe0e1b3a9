"""The forward scope: the transformer alone, called again and again with the inputs of the pipeline's first step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from runner.worker.measure.first_step import Call, first_step
from runner.worker.measure.passes import Output
from runner.worker.measure.profiler import StepProfiler
from runner.worker.measure.timeline import Timeline
from runner.worker.models.family import Pipeline, other_models_of
from runner.worker.workload import Workload


class ForwardPasses:
    def __init__(self, pipeline: Pipeline, workload: Workload, timeline: Timeline) -> None:
        self._pipeline, self._workload, self._timeline = pipeline, workload, timeline
        self._calls: list[Call] = []

    @contextmanager
    def warmed_up(self) -> Iterator[None]:
        """Meanwhile the other models wait on the host, so that the memory figures are the transformer's."""
        others = {model: next(model.parameters()).device for model in other_models_of(self._pipeline).values()}
        with self._timeline.during("warmup"):
            self._timeline.stage = "denoise"
            calls = first_step(self._pipeline, self._workload)
            self._calls = [Call(call.transformer, call.args, call.kwargs) for call in calls]
            del calls
            for model in others:
                model.to("cpu")
            self._timeline.device.release_cache()
            self._run(self._workload.settings.warmup_steps, None)
        yield
        self._calls = []
        for model, device in others.items():
            model.to(device)

    def timed(self, repeat: int, profiler: StepProfiler | None) -> Output:
        if profiler:
            profiler.start()
        self._timeline.begin("denoise", repeat)
        outputs = self._run(self._workload.settings.num_inference_steps, profiler)
        self._timeline.end()
        if profiler:
            profiler.finish()
        return Output(torch.cat(outputs).float().cpu(), None)

    @torch.no_grad()
    def _run(self, steps: int, profiler: StepProfiler | None) -> list[Tensor]:
        outputs: list[Tensor] = []
        self._timeline.begin_steps()
        for _ in range(steps):
            outputs.clear()
            outputs += [call.repeat() for call in self._calls]
            self._timeline.end_step()
            if profiler:
                profiler.end_step()
        self._timeline.end_steps()
        return outputs
