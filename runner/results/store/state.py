"""The fold from events to the state of a run. The progress bar, the dashboard and `result.json` all read this."""

from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, TypeVar

import msgspec

from runner import events
from runner.events import Card, Event, Memory, Phase, Status
from runner.kinds import LOAD_TEST, Kind, kind_of
from runner.results.store.effective import Effective, as_it_ran, requests_of
from runner.results.store.result import usual_step_ms
from runner.results.store.service import Served
from vidbench.settings.prompts import Request
from vidbench.settings.schema import Settings

Sample = TypeVar("Sample", events.GpuSample, events.HostSample)


@dataclass
class RankState:
    phase: Phase = "start"
    repeat: int | None = None
    phase_started_at: float | None = None
    memory: Memory | None = None
    finished: bool = False
    # Step times by repeat; the warm-up's are under None.
    step_ms: dict[int | None, list[float]] = field(default_factory=lambda: defaultdict(list))
    # For each timed step, the part of it in which the rank did not wait for others.
    busy_ms: list[float] = field(default_factory=list)


@dataclass
class RunState:
    queued: events.RunQueued | None = None
    status: Status = "queued"
    waiting_behind: list[str] = field(default_factory=list)
    started_at: float | None = None
    last_event_at: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    effective: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    ranks: dict[int, RankState] = field(default_factory=lambda: defaultdict(RankState))
    phases: list[events.PhaseEnded] = field(default_factory=list)
    memory_samples: list[events.StepEnded | events.PhaseEnded] = field(default_factory=list)
    gpu_uuids: dict[int, str] = field(default_factory=dict)
    gpu_samples: dict[Card, list[events.GpuSample]] = field(default_factory=lambda: defaultdict(list))
    host_samples: list[events.HostSample] = field(default_factory=list)
    compile_events: list[events.CompileEvent] = field(default_factory=list)
    profiles: list[events.Profiled] = field(default_factory=list)
    check: events.Checked | None = None
    diagnosis: events.Diagnosed | None = None
    first_failure: events.Failed | None = None
    stacks: dict[int, events.RankStack] = field(default_factory=dict)
    _slowest: dict[int | None, list[float]] = field(default_factory=lambda: defaultdict(list), compare=False)
    downloads: list[events.Downloading] = field(default_factory=list)
    calibrating: list[events.Calibrating] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The repeat and the step of each timed one that some rank did not compute whole. None if nobody counted.
    skipped_steps: set[tuple[int, int]] | None = None
    served: Served = field(default_factory=Served)

    def apply(self, event: Event) -> None:
        self.last_event_at = event.at
        match event:
            case events.RunQueued():
                self.queued, self.settings, self.effective = event, event.settings, dict(event.effective)
            case events.RunWaiting():
                self.waiting_behind = event.behind
            case events.RunStarted():
                self.status, self.started_at, self.environment = "running", event.at, event.environment
            case events.NodeJoined():
                self._note_node(event)
            case events.RankStarted():
                self.ranks.setdefault(event.rank, RankState())
            case events.DeviceOpened():
                self.gpu_uuids[event.rank] = event.uuid
            case events.RankStack():
                self.stacks[event.rank] = event
            case events.RunEnded():
                self.status = event.status
            case events.Observed():
                self.effective |= event.facts
            case events.Downloading():
                self.downloads.append(event)
            case events.Calibrating():
                self.calibrating.append(event)
            case events.RequestSent() | events.RequestEnded() | events.VideoDecoded():
                self.served.apply(event)
            case events.Warned():
                self.warnings.append(event.message)
            case events.GpuSample():
                self.gpu_samples[event.card].append(event)
            case events.HostSample():
                self.host_samples.append(event)
            case events.PhaseStarted():
                rank = self.ranks[event.rank]
                rank.phase, rank.repeat, rank.phase_started_at = event.phase, event.repeat, event.at
            case events.PhaseEnded():
                self.phases.append(event)
                self._note_memory(event)
            case events.StepEnded():
                self.ranks[event.rank].step_ms[event.repeat].append(event.ms)
                if event.repeat is not None:
                    self.ranks[event.rank].busy_ms.append(event.ms - event.wait_ms)
                    self._note_skipping(event.repeat, event.step, event.is_computed)
                self._note_memory(event)
            case events.RankFinished():
                self.ranks[event.rank].finished = True
            case events.Compiled() | events.Recompiled() | events.GraphBroke() | events.FellBack():
                # What the check's own prompts make the compiler do is no part of the measurement.
                if event.phase not in ("check", "yardsticks"):
                    self.compile_events.append(event)
            case events.Checked():
                self.check = event
            case events.Diagnosed():
                self.diagnosis = event
            case events.Profiled():
                self.profiles.append(event)
            case events.Failed():
                # When one rank fails its peers soon do too, and their messages may arrive first.
                first = self.first_failure
                if first is None or (event.secondary, event.at) < (first.secondary, first.at):
                    self.first_failure = event

    def _note_node(self, joined: events.NodeJoined) -> None:
        """`devices` lists the cards of all nodes."""
        devices = [*self.environment.get("devices", []), *joined.environment.get("devices", [])]
        others = [*self.environment.get("other_nodes", []), {"node": joined.node} | joined.environment]
        self.environment = self.environment | {"devices": devices, "other_nodes": others}

    def _note_skipping(self, repeat: int, step: int, is_computed: bool | None) -> None:
        if is_computed is not None:
            self.skipped_steps = self.skipped_steps or set()
            if not is_computed:
                self.skipped_steps.add((repeat, step))

    def _note_memory(self, event: events.StepEnded | events.PhaseEnded) -> None:
        self.ranks[event.rank].memory = event.memory
        self.memory_samples.append(event)

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def knows_first_cause(self) -> bool:
        return self.first_failure is not None and not self.first_failure.secondary

    @property
    def processes(self) -> int:
        """The ranks that really run."""
        return self.queued.world_size if self.queued and self.facts.placement != "projected" else 1

    @property
    def asked(self) -> Settings:
        return Settings.of(self.settings)

    @property
    def facts(self) -> Effective:
        return msgspec.convert(self.effective, Effective)

    @property
    def actual(self) -> Settings:
        return as_it_ran(self.settings, self.facts)

    @property
    def requests(self) -> list[Request]:
        return requests_of(self.asked, self.facts)

    @property
    def repeats(self) -> int:
        return max(self.asked.repeats, len(self.requests))

    @property
    def lead(self) -> RankState:
        """Rank 0, the only one that goes through every phase. On another node, the first one there."""
        return self.ranks.get(min(self.ranks, default=0) if self.facts.node_rank else 0) or RankState()

    def slowest_steps(self, repeat: int | None) -> list[float]:
        """Each step's time on the slowest rank, for the steps that every rank has reported."""
        if self.queued is None or len(self.ranks) < self.processes:
            return []
        # Kept between calls, because the live views ask several times a second.
        known = self._slowest[repeat]
        by_rank = [rank.step_ms.get(repeat, [])[len(known) :] for rank in self.ranks.values()]
        known += map(max, zip(*by_rank, strict=False))
        return list(known)

    def timed_steps(self) -> list[list[float]]:
        repeats = sorted(repeat for repeat in self.lead.step_ms if repeat is not None)
        return [steps for repeat in repeats if (steps := self.slowest_steps(repeat))]

    @property
    def kind(self) -> Kind:
        return kind_of(self.asked, bool(self.effective.get("is_calibration")), "load" in self.effective)

    def timed_gpu_samples(self, card: Card) -> list[events.GpuSample]:
        return self.while_timed(self.gpu_samples[card])

    def while_timed(self, samples: list[Sample]) -> list[Sample]:
        if self.kind is LOAD_TEST:
            start, end = self.served.span
            return [one for one in samples if start <= one.at <= end]
        if not self.kind.has_ranks:
            # An engine's own timings do not say when its passes ran.
            phase = "pass" if self.facts.timed_by == "measure" else "program"
            spans = [(one.at - one.seconds, one.at) for one in self.phases if one.phase == phase]
            return [one for one in samples if any(start <= one.at <= end for start, end in spans)]
        timed = [ended for ended in self.phases if ended.repeat is not None]
        start = min((ended.at - ended.seconds for ended in timed), default=0.0)
        end = max((ended.at for ended in timed), default=0.0)
        # Videos are saved between the repeats, while the card is idle.
        saves = [ended for ended in self.phases if ended.phase == "save"]
        pauses: list[float] = [at for saved in saves for at in (saved.at - saved.seconds, saved.at) if at < end]
        borders = sorted([start, end, *pauses])
        return [one for one in samples if one.at in (start, end) or (one.at < end and bisect(borders, one.at) % 2)]

    def usual_step_ms(self) -> float | None:
        steps = [ms for repeat in self.timed_steps() for ms in repeat]
        return usual_step_ms(median(steps), fmean(steps)) if steps else None
