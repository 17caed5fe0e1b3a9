"""Derives a run's result from its state."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, median
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from runner import events
from runner.kinds import LOAD_TEST
from runner.results.store.effective import Effective
from runner.results.store.projection import project
from runner.results.store.result import Cause, Check, CompileIncident, GpuRecord, PhaseRecord, Result
from runner.results.store.service import summarize_service
from runner.results.store.state import RunState
from runner.results.store.validity import busy_host_cores, warnings
from vidbench.techniques import may_skip_unseen

Number = TypeVar("Number", int, float)

TIMED_PHASES = ("encode", "denoise", "decode")


def summarize(state: RunState, folder: Path) -> Result:
    run = state.queued
    if run is None:
        raise ValueError("its journal does not start with the run's settings")
    steps = [ms for repeat in state.timed_steps() for ms in repeat]
    repeat_s = _repeat_seconds(state)
    typical = {name: median(seconds) if seconds else None for name, seconds in repeat_s.items()}
    timed = [sample for sample in state.memory_samples if sample.repeat is not None]
    denoising = [sample for sample in timed if isinstance(sample, events.StepEnded) or sample.phase == "denoise"]
    compiled = [event for event in state.compile_events if isinstance(event, events.Compiled)]
    return Result(
        format=events.FORMAT,
        id=run.id,
        preset=run.preset,
        variant=run.variant,
        group=run.group,
        slot=run.slot,
        round=run.round,
        folder=str(folder),
        status=state.status,
        created_at=run.at,
        command=run.command,
        labels=labels(state.facts),
        notices=run.notices,
        idle_notices=run.idle_notices,
        settings=run.settings,
        effective=state.effective | {"graphs_compiled": _most_on_a_rank(compiled, "graphs") or 0},
        world_size=run.world_size,
        step_ms=state.timed_steps(),
        warmup_step_ms=state.slowest_steps(None),
        median_step_ms=median(steps) if steps else None,
        mean_step_ms=fmean(steps) if steps else None,
        computed_steps=_computed_steps(state),
        first_video_s=_first_video_s(state),
        service=summarize_service(state.served) if state.kind is LOAD_TEST else None,
        repeat_s=repeat_s,
        load_s=_phase_seconds(state, "load", "options"),
        warmup_s=_phase_seconds(state, "warmup"),
        compile_s=_most_on_a_rank(compiled, "seconds"),
        encode_s=typical["encode"],
        denoise_s=typical["denoise"],
        decode_s=typical["decode"],
        check_s=_phase_seconds(state, "reference", "check"),
        save_s=_phase_seconds(state, "save"),
        total_s=typical["total"],
        peak_memory_bytes=_largest(sample.memory.allocated_bytes for sample in timed),
        peak_denoise_memory_bytes=_largest(sample.memory.allocated_bytes for sample in denoising),
        peak_reserved_bytes=_largest(sample.memory.reserved_bytes for sample in timed),
        peak_footprint_bytes=_largest(_footprints(state, timed)),
        peak_host_bytes=_largest(sample.memory.host_bytes for sample in timed),
        phases=[
            PhaseRecord(ended.rank, ended.phase, ended.repeat, ended.seconds, *msgspec.structs.astuple(ended.memory))
            for ended in state.phases
        ],
        gpus=[_gpu_record(card, state.timed_gpu_samples(card)) for card in sorted(state.gpu_samples)],
        host_was_busy=busy_host_cores(state) > 0,
        gpu_uuids=dict(sorted(state.gpu_uuids.items())),
        recompiles=_incidents(state, events.Recompiled),
        graph_breaks=_incidents(state, events.GraphBroke),
        profile=min(reversed(state.profiles), key=lambda profile: profile.rank, default=None),
        diagnosis=state.diagnosis,
        check=_check(state),
        warnings=warnings(state, repeat_s["denoise"]),
        error=_cause(state),
        environment=state.environment,
        stacks={rank: found.stack for rank, found in sorted(state.stacks.items())},
        projection=project(state, typical["denoise"], typical["total"]),
    )


def labels(facts: Effective) -> list[str]:
    """What a reader must be told wherever the run's figures appear."""
    applies = {
        "tiny": facts.size == "tiny",
        "random weights": facts.weights == "random",
        "demonstration": facts.demonstration and facts.weights == "pretrained",
        "includes loading": facts.timed_by == "clock",
        "shared GPU": facts.placement == "shared",
        "projected": facts.placement == "projected",
        f"node {facts.node_rank} of {facts.nnodes}": bool(facts.node_rank),
    }
    return [label for label, holds in applies.items() if holds]


def _footprints(state: RunState, timed: list[events.StepEnded | events.PhaseEnded]) -> Iterable[int | None]:
    """A command's is what its card gained, unless someone else was on it. A server's is all that its card holds."""
    if state.kind is LOAD_TEST:
        return (one.memory_used_bytes for card in list(state.gpu_samples) for one in state.timed_gpu_samples(card))
    if state.kind.has_ranks:
        return (sample.memory.footprint_bytes for sample in timed)
    cards = [samples for samples in state.gpu_samples.values() if not any(one.other_processes for one in samples)]
    used = [[one.memory_used_bytes for one in samples if one.memory_used_bytes is not None] for samples in cards]
    return (max(readings) - readings[0] or None for readings in used if readings)


def _computed_steps(state: RunState) -> float | None:
    """Of the videos that were asked for. A user's code that may skip work is believed only if it says what it skips."""
    repeats, skipped = list(enumerate(state.timed_steps()))[-len(state.requests) :], state.skipped_steps
    if skipped is None or not repeats or (not skipped and may_skip_unseen(state.actual)):
        return None
    return fmean(sum((repeat, step) not in skipped for step in range(len(steps))) for repeat, steps in repeats)


def _first_video_s(state: RunState) -> float | None:
    """A replica has no output check, and its checkpoint is on its disk. An engine's own timings have no dates."""
    is_dated = state.kind.has_ranks or state.facts.timed_by in ("clock", "measure")
    last = "decode" if state.kind.has_ranks else "pass"
    ends = [one.at for one in state.phases if (one.phase, one.repeat, one.rank) == (last, 0, 0)]
    if not (is_dated and ends and state.started_at) or state.facts.placement == "projected":
        return None
    aside = [one.seconds for one in state.phases if one.phase in ("download", "reference") and one.rank == 0]
    return ends[0] - state.started_at - sum(aside)


def _cause(state: RunState) -> Cause | None:
    if failure := state.first_failure:
        return Cause(failure.rank, failure.phase, failure.message, failure.kind)
    if state.status == "interrupted":
        return Cause(
            None, state.lead.phase, "Its journal has no end: the supervisor was killed, or the machine went down."
        )
    return None


def _check(state: RunState) -> Check:
    """The error and the limit are those of the measure that is nearest to failing."""
    if not state.kind.makes_the_videos:
        return Check(reason=state.kind.unchecked_because)
    if state.facts.node_rank:
        return Check(reason="Node 0 has the verdict.")
    if (checked := state.check) is None:
        return Check(reason="The run did not get as far as the check.")
    worst = max(
        checked.measures, key=lambda one: math.inf if one.error is None else one.error / one.limit, default=None
    )
    error, limit = (worst.error, worst.limit) if worst else (None, None)
    return Check(checked.verdict, error, limit, checked.reason, checked.measures, checked.steps)


def _repeat_seconds(state: RunState) -> dict[str, list[float]]:
    """The slowest rank's times. A phase counts once every rank that runs it has finished it."""
    repeats: dict[int, list[events.PhaseEnded]] = defaultdict(list)
    least_s = {"encode": state.facts.new_input_encode_s or 0.0}
    for ended in state.phases:
        if ended.repeat is not None:
            repeats[ended.repeat].append(replace(ended, seconds=max(ended.seconds, least_s.get(ended.phase, 0.0))))
    if state.kind is LOAD_TEST:
        return {name: [] for name in TIMED_PHASES} | {"total": [one.seconds for one in state.served.completed]}
    if not state.kind.has_ranks:
        names = dict(zip((*TIMED_PHASES, "total"), (*TIMED_PHASES, "pass"), strict=True))
        return {name: [one.seconds for one in state.phases if one.phase == phase] for name, phase in names.items()}
    scope, world_size = state.asked.scope, state.processes
    decoders = sum(map(state.asked.decodes_on, range(world_size)))
    expected = {"encode": 0 if scope == "forward" else world_size, "denoise": world_size, "decode": decoders}
    seconds: dict[str, list[float]] = {name: [] for name in (*TIMED_PHASES, "total")}
    for _, phases in sorted(repeats.items()):
        for name in TIMED_PHASES:
            by_rank = [ended.seconds for ended in phases if ended.phase == name]
            if by_rank and len(by_rank) == expected[name]:
                seconds[name].append(max(by_rank))
        if len(phases) == sum(expected.values()):
            seconds["total"].append(_most_on_a_rank(phases, "seconds") or 0.0)
    return seconds


def _phase_seconds(state: RunState, *phases: str) -> float | None:
    return _most_on_a_rank((ended for ended in state.phases if ended.phase in phases), "seconds")


def _most_on_a_rank(found: Iterable[events.PhaseEnded | events.Compiled], field: str) -> float | None:
    totals: dict[int, float] = defaultdict(int)
    for event in found:
        totals[event.rank] += getattr(event, field)
    return _largest(totals.values())


def _incidents(state: RunState, kind: type) -> list[CompileIncident]:
    found = [event for event in state.compile_events if isinstance(event, kind)]
    return msgspec.convert(found, list[CompileIncident], from_attributes=True)


def _gpu_record(card: events.Card, samples: list[events.GpuSample]) -> GpuRecord:
    return GpuRecord(
        node=card.node,
        gpu=card.gpu,
        samples=len(samples),
        shared_samples=sum(bool(sample.other_processes) for sample in samples),
        mean_utilization_percent=_mean(sample.utilization_percent for sample in samples),
        mean_power_w=_mean(sample.power_w for sample in samples),
        mean_sm_clock_mhz=_mean(sample.sm_clock_mhz for sample in samples),
        max_temperature_c=_largest(sample.temperature_c for sample in samples),
        max_memory_used_bytes=_largest(sample.memory_used_bytes for sample in samples),
        throttle_reasons=sorted({reason for sample in samples for reason in sample.throttle_reasons or []}),
    )


def _largest(values: Iterable[Number | None]) -> Number | None:
    return max((value for value in values if value is not None), default=None)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
