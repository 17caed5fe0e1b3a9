"""Makes a step plan: fits it on some videos, and tries it on others."""

import copy
import inspect
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from runner import events
from runner.preflight.plan import Plan, steps_per_repeat
from runner.worker.calibration.choosing import cheapest_steps
from runner.worker.calibration.fitting import Course, fit_weights
from runner.worker.measure.timeline import Timeline
from runner.worker.peers import Peers
from runner.worker.workload import Workload
from vidbench.errors import Refusal
from vidbench.home import write_atomically
from vidbench.layers.forecasts import Forecaster, noise_levels
from vidbench.pipelines.parts import Pipeline, fingerprint
from vidbench.pipelines.schedulers import intercepting_updates
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.plan_file import Fit, HeldBack, PlanFile, encode_plan
from vidbench.settings.prompts import Request
from vidbench.settings.step_plan import growing_gaps
from vidbench.techniques import enlist
from vidbench.techniques.computed_steps import forecast_by, forecaster_for
from vidbench.techniques.plugin import begin_pass

# Of `cheapest_steps`. Chosen on the shapes model.
_FLOORS = (0.03, 0.04)
_CHOICES = len(_FLOORS) + 1
# A plan changes the predictions that it was fitted to, so it is run and fitted again.
_REFITS = 2
_VIDEOS_TO_CHOOSE_ON = 4
# Of each video's latents, whatever their size. This bounds the memory.
_VALUES_KEPT = 2**16
_IDENTICAL_DB = 100.0


def calibrate(
    pipeline: Pipeline, workload: Workload, plan: Plan, timeline: Timeline, peers: Peers, folder: Path
) -> None:
    settings, weights = plan.actual, fingerprint(pipeline, coarse=True)
    with timeline.during("options"):
        videos = _Videos(pipeline, workload, plan, timeline, peers)
    with timeline.during("calibrate"):
        fit = _best_fit(videos, plan, peers)
        videos.activity = "trying the plan on other videos"
        held_back = [_try(videos, request, fit, plan) for request in plan.held_back]
    if timeline.rank == 0:
        made = PlanFile(
            vidbench_step_plan=1,
            family=plan.model.family,
            checkpoint=Path(plan.asked.model_id).name,
            loras=[
                Path(lora).name for lora in (*settings.lora, *settings.lora_2, *settings.transformer_files.values())
            ],
            fingerprint=weights,
            scheduler=type(pipeline.scheduler).__name__,
            flow_shift=settings.flow_shift,
            num_inference_steps=settings.num_inference_steps,
            guidance_scale=settings.guidance_scale,
            noise_levels=noise_levels(pipeline.scheduler),
            fitted_on=[(request.prompt, request.seed) for request in plan.requests],
            held_back=held_back,
            fit=fit,
        )
        write_atomically(folder / events.STEP_PLAN_FILE, encode_plan(made))


def _best_fit(videos: "_Videos", plan: Plan, peers: Peers) -> Fit:
    count = plan.actual.computed_steps
    videos.activity = "making videos with every step"
    by_video, restarts = videos.record(None, len(plan.requests)), videos.forecaster.restarts
    stock = _joined(by_video)
    if not all(course.latents[-1].isfinite().all() for course in stock):
        raise Refusal("A video with every step computed has NaN or infinity, so no plan is written.")
    if not all(course.is_reproducible() for course in stock):
        name = type(stock[0].scheduler).__name__
        raise Refusal(f"{name} adds noise or reads the whole video, so it cannot be calibrated. Use computed_steps.")
    if len(restarts) >= count:
        raise Refusal(f"The transformer or the guidance changes {len(restarts)} times, and each needs a computed step.")

    def refitted(fit: Fit, among: int) -> tuple[Fit, float]:
        wanted, made = _joined(by_video[:among]), _joined(videos.record(fit, among))
        # Ranks whose sums differ in the last bit must still follow one plan.
        return peers.share(fit_weights(wanted, made, fit.computed, restarts), tuple[Fit, float])

    videos.activity = "choosing the steps"
    levels = noise_levels(stock[0].scheduler)
    cheapest = [cheapest_steps(stock[0], levels, count, restarts, floor) for floor in _FLOORS]
    choices = sorted(set(map(tuple, [*cheapest, growing_gaps(len(levels), count, restarts)])))
    first_fits = peers.share([fit_weights(stock, stock, list(steps), restarts)[0] for steps in choices], list[Fit])
    videos.total -= (_CHOICES - len(first_fits)) * count * _VIDEOS_TO_CHOOSE_ON
    fit, _ = min((refitted(one, _VIDEOS_TO_CHOOSE_ON) for one in first_fits), key=lambda pair: pair[1])
    videos.activity = "fitting the weights"
    for _ in range(_REFITS):
        fit, _ = refitted(fit, len(by_video))
    return fit


def _try(videos: "_Videos", request: Request, fit: Fit, plan: Plan) -> HeldBack:
    expected = videos.make(request, videos.following(None), decode=True)

    def psnr_db(make: Callable[[Pipeline], Forecaster]) -> float:
        made = videos.make(request, make, decode=True)
        if made is None or expected is None:
            return 0.0
        errors = [float((one.float() - other).square().mean()) for one, other in zip(made[0], expected[0], strict=True)]
        if not math.isfinite(error := sum(errors) / len(errors)):
            raise Refusal(f"A video of {request.prompt!r} has NaN or infinity, so no plan is written.")
        return round(-10 * math.log10(error), 2) if error else _IDENTICAL_DB

    uncalibrated = partial(forecaster_for, plan.actual, None)
    return HeldBack(request.prompt, request.seed, psnr_db(videos.following(fit)), psnr_db(uncalibrated))


class _Videos:
    """The pipeline with the preset's other techniques, and with whichever plan is being tried."""

    def __init__(self, pipeline: Pipeline, workload: Workload, plan: Plan, timeline: Timeline, peers: Peers) -> None:
        self._workload, self._plan, self._timeline, self._peers = workload, plan, timeline, peers
        self._steps, count = steps_per_repeat(plan.actual, plan.model), plan.actual.computed_steps
        self.activity, self._done = "", 0
        self.total = len(plan.requests) * (self._steps + _REFITS * count) + _CHOICES * _VIDEOS_TO_CHOOSE_ON * count
        self.total += len(plan.held_back) * (self._steps + 2 * count)
        settings, device = replace(plan.actual, computed_steps=0), timeline.device.torch
        target = enlist(
            Target(pipeline, settings, plan.model, device, plan.kernel_module, peers.mesh, not timeline.rank)
        )
        target.has_techniques = True
        target.at(Stage.FORECASTS, partial(forecast_by, target, self._begin_call))
        self._pipeline = target.change()
        target.calls.around_each(partial(intercepting_updates, around=self._watch))

    def following(self, fit: Fit | None) -> Callable[[Pipeline], Forecaster]:
        return lambda _: Forecaster(fit.computed if fit else range(self._steps), fit)

    def make(self, request: Request, make: Callable[[Pipeline], Forecaster], decode: bool = False) -> Tensor | None:
        self._make, self._courses = make, list[Course]()
        self._peers.meet()
        begin_pass(self._pipeline)
        settings = self._plan.actual
        self._timeline.device.seed(request.seed)
        decode = decode and settings.decodes_on(self._timeline.rank)
        video = self._workload.asking(request).run(self._pipeline, settings.num_inference_steps, decode).video
        return None if video is None else video.cpu()

    def record(self, fit: Fit | None, videos: int) -> list[list[Course]]:
        """For each video, one for each scheduler."""
        by_video = []
        for request in self._plan.requests[:videos]:
            self.make(request, self.following(fit))
            by_video.append(self._courses)
        return by_video

    def _begin_call(self, pipeline: Pipeline) -> Forecaster:
        self.forecaster = self._make(pipeline)
        return self.forecaster

    def _watch(self, scheduler: Any, step: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        given = inspect.signature(type(scheduler).step).bind(scheduler, *args, **kwargs).arguments
        place = self.forecaster.updates
        if place == len(self._courses):
            unpatched = copy.copy(scheduler)
            del unpatched.step
            self._courses.append(Course(copy.deepcopy(unpatched), latents=[_sample_of(given["sample"])]))
        course = self._courses[place]
        course.timesteps.append(given["timestep"])
        if self.forecaster.is_computing:
            course.predictions[self.forecaster.step] = _sample_of(given["model_output"])
        output = step(*args, **kwargs)
        course.latents.append(_sample_of(output[0]))
        if self.forecaster.is_computing and not place and not self._timeline.rank:
            self._done += 1
            self._timeline.send(events.Calibrating(self.activity, self._done, max(self.total, self._done)))
        return output


def _sample_of(values: Tensor) -> Tensor:
    """From the same places in every tensor of its size."""
    flat = values.flatten()
    if len(flat) > _VALUES_KEPT:
        places = torch.randint(len(flat), (_VALUES_KEPT,), generator=torch.Generator().manual_seed(0))
        flat = flat[places.to(flat.device)]
    return flat.to(torch.float32, copy=True)[None]


def _joined(by_video: list[list[Course]]) -> list[Course]:
    return [_stacked(courses) for courses in zip(*by_video, strict=True)]


def _stacked(courses: tuple[Course, ...]) -> Course:
    first = courses[0]
    predictions = {step: torch.cat([one.predictions[step] for one in courses]) for step in first.predictions}
    latents = [torch.cat(parts) for parts in zip(*(one.latents for one in courses), strict=True)]
    return Course(first.scheduler, first.timesteps, predictions, latents)
