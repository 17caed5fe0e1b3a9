"""Holds what the run did against a stock pipeline that is loaded anew: a kept copy would have counted as memory."""

from dataclasses import dataclass, field
from typing import Any

import torch

from runner.preflight.plan import Plan
from runner.worker.check.attention_probe import Observations, judge_attention
from runner.worker.check.cases import make_cases
from runner.worker.check.decoding import DecodeTooLarge
from runner.worker.check.findings import Finding, judge_passes
from runner.worker.check.limits import Limits
from runner.worker.check.reference import Reference
from runner.worker.check.replay import AnotherVideo, Replay
from runner.worker.check.room import Room
from runner.worker.check.sampling import choose_steps
from runner.worker.device import Device
from runner.worker.loading import Checkpoint, load_pipeline
from runner.worker.measure.first_step import predictions
from runner.worker.measure.fresh_inputs import place_of, request_of
from runner.worker.measure.recording import Trajectory
from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline


@dataclass(frozen=True)
class Evidence:
    """What rank 0 has gathered. `scheduler` is what `describe_scheduler` said of the run's."""

    reference: Reference
    attention: Observations
    trajectories: list[Trajectory]
    scheduler: object


@dataclass
class Audit:
    """Each of `gaps` is something that had to be judged and was not. `another_video` names what sets it apart."""

    findings: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    another_video: str = ""


def describe_scheduler(scheduler: Any) -> object:
    config = getattr(scheduler, "config", {})
    return type(scheduler), {name: repr(value) for name, value in config.items() if not name.startswith("_")}


def audit(plan: Plan, checkpoint: Checkpoint | None, evidence: Evidence, limits: Limits, device: Device) -> Audit:
    settings, found = plan.actual, Audit()
    try:
        stock = load_pipeline(settings, plan.model, device.torch, checkpoint, plan.loads_on_host)
        if settings.vae_tiling:
            stock.vae.enable_tiling()
            found.remarks.append("Tiling is not judged: the stock VAE was tiled too.")
        with Room(stock, device.torch) as room:
            if settings.has_own_code and not _is_still_stock(stock, room, plan, evidence.reference, limits, device):
                return Audit(
                    gaps=["Your code has changed torch or diffusers for good, so there is no stock to audit by."]
                )
            arguments = evidence.reference.attention_arguments
            found.findings += room.attempt(
                lambda: list(judge_attention(stock, evidence.attention, arguments, limits.attention, device.torch))
            )
            _replay_repeats(stock, room, plan, evidence, limits, device, found)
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


def _replay_repeats(
    stock: Pipeline, room: Room, plan: Plan, evidence: Evidence, limits: Limits, device: Device, found: Audit
) -> None:
    settings, trajectories = plan.actual, evidence.trajectories
    workload, chosen = Workload(settings, plan.model, device.torch), choose_steps(trajectories, settings)
    replay = Replay(stock, room, workload, limits, device, evidence.reference.predictions[0].video[0].shape)
    decodes_all = settings.has_own_code or settings.audit == "all"
    for trajectory in trajectories:
        decode = settings.scope == "pipeline" and (decodes_all or trajectory is trajectories[-1])
        try:
            request = request_of(settings, plan.requests, trajectory.repeat)
            replay.follow(trajectory, request, chosen[trajectory.repeat], decode)
        except AnotherVideo as difference:
            found.another_video = str(difference)
            break
        except DecodeTooLarge:
            is_changed = settings.changes_decoder or bool(settings.plugin)
            (found.gaps if is_changed else found.remarks).append(
                "The decode is not judged: the stock one does not fit."
            )
    found.findings += replay.findings
    is_off = any(one.name == "scheduler" and one.share_of_limit > 1 for one in replay.findings)
    if evidence.scheduler != describe_scheduler(stock.scheduler) and (is_off or found.another_video):
        found.another_video = "scheduler"
    if (seen := sum(place_of(settings, plan.requests, one.repeat) is not None for one in trajectories)) < len(
        plan.requests
    ):
        found.remarks.append(f"{seen} of the {len(plan.requests)} videos were audited. --audit all looks at each.")
    if not trajectories[-1].is_whole:
        recorded = len(trajectories[-1].steps)
        found.gaps.append(f"The host had room to record only {recorded} steps. What came after is not judged.")
