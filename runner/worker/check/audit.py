"""Holds what the run did against a stock pipeline that is loaded anew: a kept copy would have counted as memory."""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from runner.preflight.plan import Plan
from runner.worker.check.attention_probe import Observations, judge_attention
from runner.worker.check.cases import make_cases
from runner.worker.check.decoding import DecodeTooLarge, Tiling, measure_tiling, noting_last_decode
from runner.worker.check.findings import UNDER_THE_LOSS, Finding, judge_passes, worst_error
from runner.worker.check.limits import Limits
from runner.worker.check.reference import Reference
from runner.worker.check.replay import AnotherVideo, Replay
from runner.worker.check.room import Room
from runner.worker.check.same_loss import (
    copies_precision,
    give_the_loss,
    sparse_steps,
    steps_with_a_loss,
    swapping_close_blocks,
)
from runner.worker.check.sampling import Audited, choose_steps
from runner.worker.device import Device
from runner.worker.loading import Checkpoint, load_pipeline
from runner.worker.measure.first_step import predictions
from runner.worker.measure.fresh_inputs import place_of, request_of
from runner.worker.measure.recording import Trajectory
from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline
from vidbench.settings.step_plan import plan_steps
from vidbench.techniques import changes_decoder
from vidbench.techniques.computed_steps import FORECASTS


@dataclass(frozen=True)
class Evidence:
    """What rank 0 has gathered. `scheduler` is what `describe_scheduler` said of the run's."""

    reference: Reference
    attention: Observations
    trajectories: list[Trajectory]
    scheduler: object
    # For each repeat, the steps in which a step cache skipped something on any rank.
    cached_steps: list[set[int]]

    @property
    def row_shape(self) -> torch.Size:
        return self.reference.predictions[0].video[0].shape


@dataclass
class Audit:
    """Each of `gaps` is something that had to be judged and was not. `another_video` names what sets it apart."""

    findings: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    another_video: str = ""
    tiling: Tiling | None = None


def describe_scheduler(scheduler: Any) -> object:
    config = getattr(scheduler, "config", {})
    return type(scheduler), {name: repr(value) for name, value in config.items() if not name.startswith("_")}


def audit(plan: Plan, checkpoint: Checkpoint | None, evidence: Evidence, limits: Limits, device: Device) -> Audit:
    settings, found = plan.actual, Audit()
    try:
        stock = load_pipeline(settings, plan.model, device.torch, checkpoint, plan.loads_on_host)
        if settings.vae_tiling:
            stock.vae.enable_tiling()
        chosen = choose_steps(evidence.trajectories, settings)
        with Room(stock, device.torch) as room:
            if settings.has_own_code and not _is_still_stock(stock, room, plan, evidence.reference, limits, device):
                return Audit(
                    gaps=["Your code has changed torch or diffusers for good, so there is no stock to audit by."]
                )
            arguments = evidence.reference.attention_arguments
            found.findings += room.attempt(
                lambda: list(judge_attention(stock, evidence.attention, arguments, limits.attention, device.torch))
            )
            _replay_with_stock(stock, room, plan, evidence, chosen, limits, device, found)
        if not found.another_video:
            found.findings += _replay_with_the_loss(stock, plan, evidence, chosen, limits, device)
        _note_what_was_left_out(plan, evidence.trajectories, found)
    except torch.OutOfMemoryError:
        found.gaps.append("The stock pipeline does not fit in this device's memory, so the steps were not audited.")
    return found


def _is_still_stock(
    stock: Pipeline, room: Room, plan: Plan, reference: Reference, limits: Limits, device: Device
) -> bool:
    case = make_cases(plan.actual, plan.model, device.torch)[0]
    again, expected = predictions(room.attempt(lambda: case.run(stock))), reference.predictions[0]
    findings = judge_passes(again, expected, limits.exact, lambda: reference.rounding[0], "")
    return all(one.share_of_limit <= 1 for one in findings)


def _replay_with_stock(
    stock: Pipeline,
    room: Room,
    plan: Plan,
    evidence: Evidence,
    chosen: dict[int, Audited],
    limits: Limits,
    device: Device,
    found: Audit,
) -> None:
    settings, trajectories = plan.actual, evidence.trajectories
    workload = Workload(settings, plan.model, device.torch)
    replay = Replay(stock, room, workload, limits, device, evidence.row_shape)
    decodes_all = settings.has_own_code or settings.audit == "all"
    for trajectory in trajectories:
        repeat, steps, is_last = trajectory.repeat, len(trajectory.step_ms), trajectory is trajectories[-1]
        audited = chosen[repeat]
        if settings.audit != "all":
            # Another reference judges these. A few of them show what the loss itself costs.
            later = audited.steps & steps_with_a_loss(plan, limits, steps) - evidence.cached_steps[repeat]
            audited = audited.among(audited.steps - later | (_a_few(later) if is_last else set()))
        unbounded = sparse_steps(plan, steps)
        if FORECASTS not in limits.losses:
            unbounded |= evidence.cached_steps[repeat]
        elif settings.audit != "all":
            # A forecast is held to its own arithmetic. Only to show how far off they are does stock compute a few.
            forecast = evidence.cached_steps[repeat] - _planned_steps(plan, steps)
            audited = Audited(
                audited.whole - forecast | (_a_few(forecast) if is_last else set()), audited.in_turn - forecast
            )
        decode = settings.scope == "pipeline" and (decodes_all or is_last)
        try:
            with ExitStack() as stack:
                tiled = stack.enter_context(noting_last_decode(stock.vae)) if settings.vae_tiling and is_last else []
                replay.follow(trajectory, request_of(plan, repeat), audited, unbounded, decode)
            if tiled:
                found.tiling = measure_tiling(stock.vae, room, tiled[0])
        except AnotherVideo as difference:
            found.another_video = str(difference)
            break
        except DecodeTooLarge:
            is_changed = changes_decoder(settings) or bool(settings.plugin)
            (found.gaps if is_changed else found.remarks).append(
                "The decode is not judged: the stock one does not fit."
            )
    found.findings += replay.findings
    is_off = any(one.name == "scheduler" and one.share_of_limit > 1 for one in replay.findings)
    if evidence.scheduler != describe_scheduler(stock.scheduler) and (is_off or found.another_video):
        found.another_video = "scheduler"


def _planned_steps(plan: Plan, steps: int) -> set[int]:
    """A run that says that it skipped one of these is still audited there."""
    if plan.step_plan:
        return set(plan.step_plan.fit.computed)
    return {at for at, step in enumerate(plan_steps(plan.actual, steps)) if step.is_computed}


def _a_few(steps: set[int]) -> set[int]:
    ordered = sorted(steps)
    return {ordered[0], ordered[len(ordered) // 2], ordered[-1]} if ordered else set()


def _replay_with_the_loss(
    stock: Pipeline, plan: Plan, evidence: Evidence, chosen: dict[int, Audited], limits: Limits, device: Device
) -> Iterator[Finding]:
    """It changes the stock pipeline."""
    due = {
        one: chosen[one.repeat].among(
            steps_with_a_loss(plan, limits, len(one.step_ms)) - evidence.cached_steps[one.repeat]
        )
        for one in evidence.trajectories
    }
    if not any(audited.steps for audited in due.values()):
        return
    sparse, workload = give_the_loss(stock, plan, limits, device.torch), Workload(plan.actual, plan.model, device.torch)
    with Room(stock, device.torch) as room:
        if copies_precision(plan, limits):
            case = make_cases(plan.actual, plan.model, device.torch)[0]
            with sparse.forcing(False) if sparse else nullcontext():
                with_the_loss = predictions(room.attempt(lambda: case.run(stock)))
            limits = limits.against_a_loss_of(worst_error(with_the_loss, evidence.reference.predictions[0]))
        wavering = partial(swapping_close_blocks, sparse) if sparse else None
        replay = Replay(stock, room, workload, limits, device, evidence.row_shape, wavering)
        for trajectory, audited in due.items():
            others = set(range(len(trajectory.step_ms))) - audited.steps
            if audited.steps:
                replay.follow(trajectory, request_of(plan, trajectory.repeat), audited, others, decode=False)
    for finding in replay.findings:
        if finding.name in ("output", "prompt effect") and finding.limit is not None:
            name = UNDER_THE_LOSS if finding.name == "output" else finding.name
            yield replace(finding, name=name, where=f"{finding.where}, against stock with the same loss")


def _note_what_was_left_out(plan: Plan, trajectories: list[Trajectory], found: Audit) -> None:
    seen = sum(place_of(plan, one.repeat) is not None for one in trajectories)
    if seen < len(plan.requests):
        found.remarks.append(f"{seen} of the {len(plan.requests)} videos were audited. --audit all looks at each.")
    if not trajectories[-1].is_whole:
        recorded = len(trajectories[-1].steps)
        found.gaps.append(f"The host had room to record only {recorded} steps. What came after is not judged.")
