"""Leads a stock pipeline along a recorded repeat, and compares the two at every border.

At each border the stock pipeline goes on with the recorded tensor and not with its own. So every part is judged by
itself, and no drift builds up. Its transformer computes only in the audited steps.
"""

import inspect
import math
from contextlib import ExitStack, suppress
from functools import partial, wraps
from typing import Any

import torch
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from torch import Tensor

from runner.worker.check.decoding import frames_error, making_room_to_decode
from runner.worker.check.findings import Finding, judge_passes, relative_error, rounding_noise
from runner.worker.check.limits import Limits
from runner.worker.check.room import Room
from runner.worker.device import Device
from runner.worker.measure.first_step import Call, Stop, first_step
from runner.worker.measure.fresh_inputs import calls_to_come, seed_of, shifted
from runner.worker.measure.recording import RecordedStep, Trajectory, Update, read_update
from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.pipelines.patching import patched


class AnotherVideo(Exception):
    """The run did not set out to make the video that stock makes. The message says what differs."""


class Replay:
    """`row_shape` is that of one pass's output."""

    def __init__(
        self, stock: Pipeline, room: Room, workload: Workload, limits: Limits, device: Device, row_shape: torch.Size
    ) -> None:
        self._stock, self._room, self._workload, self._limits, self._device = stock, room, workload, limits, device
        self._settings, self._row_shape = workload.settings, row_shape
        self._forwards = {transformer: transformer.forward for transformer in transformers_of(stock)}
        self.findings: list[Finding] = []

    def follow(self, trajectory: Trajectory, audited: set[int], decode: bool) -> None:
        self._trajectory, self._audited, self._step = trajectory, audited, 0
        self._calls: list[Call] = []
        self._all_matched = True
        if self._settings.scope == "forward":
            self._follow_forward_scope()
            return
        arguments = self._workload.arguments(
            self._settings.num_inference_steps, seed_of(self._settings, trajectory.repeat)
        )
        with ExitStack() as stack, suppress(Stop):
            for transformer in self._forwards:
                stack.enter_context(patched(transformer, "forward", partial(self._forward, transformer)))
            step = self._stock.scheduler.step
            stack.enter_context(patched(self._stock.scheduler, "step", wraps(step)(partial(self._update, step))))
            if decode:
                stack.enter_context(making_room_to_decode(self._stock.vae, self._room))
            made = self._stock(**arguments, output_type="pt" if decode else "latent").frames
            where = f"in repeat {trajectory.repeat + 1}"
            if decode and trajectory.video is not None:
                error = frames_error(trajectory.video, made[0][:: trajectory.frame_stride])
                self.findings.append(Finding("decode", error, self._limits.decode, where))
            elif self._settings.scope == "denoise" and trajectory.latents is not None:
                self._compare("latents", trajectory.latents, made, f"at the end of repeat {trajectory.repeat + 1}")

    @torch.no_grad()
    def _follow_forward_scope(self) -> None:
        calls = self._room.attempt(lambda: first_step(self._stock, self._workload))
        for step in sorted(self._audited):
            self._step = step
            places = calls_to_come(self._settings, self._trajectory.repeat, self._step)
            self._calls = [call.with_latents(shifted(call.latents, places)) for call in calls]
            for call in self._calls:
                call.output = self._compute(call)
            self._judge_passes(self._trajectory.steps[self._step].passes)

    @property
    def _where(self) -> str:
        return f"in step {self._step + 1} of repeat {self._trajectory.repeat + 1}"

    @property
    def _output_limit(self) -> float | None:
        """Nothing bounds what a step cache does after the first step."""
        return None if self._limits.skips_steps and self._step else self._limits.output

    def _compute(self, call: Call) -> Tensor:
        output: Tensor = self._room.attempt(lambda: self._forwards[call.transformer](*call.args, **call.kwargs)[0])
        return output

    def _forward(self, transformer: Any, *args: Any, **kwargs: Any) -> Any:
        """A plugin may have left a pass out, or called otherwise. Then stock computes what the record lacks."""
        call, passes = Call(transformer, args, kwargs), self._trajectory.steps[self._step].passes[len(self._calls) :]
        matches = bool(passes) and passes[0].shape == (len(call.latents), *self._row_shape)
        if self._step in self._audited or not matches:
            call.output = self._compute(call)
        self._calls.append(call)
        self._all_matched &= matches
        output = passes[0].to(self._device.torch, copy=True) if matches else call.output
        return (output,) if kwargs.get("return_dict") is False else Transformer2DModelOutput(sample=output)

    def _update(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        recorded, own = self._trajectory.steps[self._step], read_update(type(self._stock.scheduler), args, kwargs)
        if recorded.update is None or recorded.latents is None or own is None:
            raise AnotherVideo("scheduler")
        if relative_error(recorded.update.timestep, own.timestep) > 1e-5:
            raise AnotherVideo("timesteps")
        self._compare(
            "latents",
            recorded.update.sample,
            own.sample,
            f"before step {self._step + 1} of repeat {self._trajectory.repeat + 1}",
        )
        if not self._step and self.findings[-1].share_of_limit > 1:
            raise AnotherVideo("initial noise")
        self._judge_prediction(recorded, recorded.update, own)
        bound = inspect.signature(step).bind(*args, **kwargs)
        for name in ("model_output", "sample"):
            bound.arguments[name] = getattr(recorded.update, name).to(getattr(own, name), copy=True)
        output = step(*bound.args, **bound.kwargs)
        self._judge_update(recorded.latents, output[0], bound.arguments["sample"])
        self._step, self._calls, self._all_matched = self._step + 1, [], True
        if self._step == self._settings.num_inference_steps:
            self._device.seed(self._settings.seed)
        elif self._step == len(self._trajectory.steps):
            raise Stop
        latents = recorded.latents.to(output[0], copy=True)
        if isinstance(output, tuple):
            return (latents, *output[1:])
        output.prev_sample = latents
        return output

    def _judge_prediction(self, recorded: RecordedStep, ours: Update, own: Update) -> None:
        if self._all_matched and len(recorded.passes) == len(self._calls):
            if self._step in self._audited:
                self._judge_passes(recorded.passes)
            self._compare("guidance", ours.model_output, own.model_output, self._where, recorded.passes[0].dtype)
            return
        # Only the guided prediction is there to compare, in which guidance has multiplied the passes' errors.
        scale = max(self._settings.guidance_scale, self._settings.guidance_scale_2) if self._settings.guided else 1
        error = relative_error(ours.model_output, own.model_output) / math.hypot(scale, scale - 1)
        place = self._trajectory.repeat, self._step
        self.findings.append(Finding("output", error, self._output_limit, self._where, place=place))

    def _judge_passes(self, passes: list[Tensor]) -> None:
        stock = torch.cat([call.output for call in self._calls if call.output is not None])
        ours, place = torch.cat(passes).to(stock.device), (self._trajectory.repeat, self._step)
        if ours.shape != stock.shape:
            self.findings.append(Finding("output", math.inf, self._output_limit, self._where, place=place))
            return
        rounding = partial(rounding_noise, self._calls[0], self._compute)
        self.findings += judge_passes(ours, stock, self._output_limit, rounding, self._where, place)

    def _judge_update(self, ours: Tensor, expected: Tensor, before: Tensor) -> None:
        """Relative to what the step changes, which is a small part of the latents. Their own rounding comes on top."""
        size, change = (float(one.double().norm()) for one in (expected, expected.double() - before.double()))
        share = max(change / max(size, 1e-30), 1e-6)
        limit = max(self._limits.exact, self._limits.declared) + torch.finfo(expected.dtype).eps / share
        self.findings.append(Finding("scheduler", relative_error(ours, expected) / share, limit, self._where))

    def _compare(self, name: str, ours: Tensor, expected: Tensor, where: str, dtype: torch.dtype | None = None) -> None:
        limit = self._limits.of_arithmetic(dtype or expected.dtype)
        self.findings.append(Finding(name, relative_error(ours, expected), limit, where))
