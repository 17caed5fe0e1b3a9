"""The stored result of a run: `result.json`. docs/results.md describes each field."""

from collections import Counter
from functools import cached_property
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

import msgspec

from runner.events import AuditedStep, Diagnosed, Measure, Phase, Profiled, Status, Verdict
from runner.faults import Fault, fault_in
from runner.kinds import Kind, kind_of
from runner.naming import run_name
from runner.results.store import older
from runner.results.store.effective import Effective, as_it_ran, requests_of
from runner.results.store.service import Service
from vidbench.settings.prompts import Request
from vidbench.settings.schema import GRAPHING_MODES, Settings
from vidbench.settings.values import flags_of, preset_of

_UNEVEN = 1.25


class Check(msgspec.Struct, frozen=True):
    verdict: Verdict = "unchecked"
    error: float | None = None
    limit: float | None = None
    reason: str = ""
    measures: list[Measure] = []
    steps: list[AuditedStep] = []


def describe_verdict(verdict: Verdict, declared_limit: float) -> str:
    return f"lossy, up to {declared_limit:g}" if declared_limit and verdict == "lossy" else verdict


def usual_step_ms(median_ms: float | None, mean_ms: float | None) -> float | None:
    """The median, unless the steps are so uneven that it would mislead, as where most of them are forecast."""
    if median_ms is not None and mean_ms is not None and max(median_ms, mean_ms) > _UNEVEN * min(median_ms, mean_ms):
        return mean_ms
    return median_ms


class Cause(msgspec.Struct, frozen=True):
    rank: int | None
    phase: Phase
    message: str
    kind: str | None = None

    @property
    def fault(self) -> Fault:
        """Without a kind, it is from the system or from the first release."""
        if self.kind is None:
            return older.fault_in(self.message) or fault_in(self.message, self.phase)
        return next((fault for fault in Fault if fault == self.kind), Fault.OTHER)


class Projection(msgspec.Struct, frozen=True):
    """Each range runs from all the overlap of traffic and computing that the settings allow, to none."""

    link_bandwidth: float
    bytes_per_step: int
    collectives_per_step: int
    compute_step_ms: float
    communication_step_ms: float
    step_ms: tuple[float, float]
    denoise_s: tuple[float, float]
    total_s: tuple[float, float] | None
    decode_traffic_s: float = 0.0


class CompileIncident(msgspec.Struct, frozen=True):
    """A recompile or a graph break. `repeat` and `step` index `step_ms`."""

    rank: int
    phase: Phase
    repeat: int | None
    step: int | None
    function: str
    reason: str


class PhaseRecord(msgspec.Struct, frozen=True):
    rank: int
    phase: Phase
    repeat: int | None
    seconds: float
    allocated_bytes: int | None
    reserved_bytes: int | None
    host_bytes: int | None
    footprint_bytes: int | None = None


class GpuRecord(msgspec.Struct, frozen=True):
    """One card over the timed repeats, or all of a command without `measure`. The journal has every sample."""

    gpu: int
    samples: int
    mean_utilization_percent: float | None
    mean_power_w: float | None
    mean_sm_clock_mhz: float | None
    max_temperature_c: int | None
    max_memory_used_bytes: int | None
    throttle_reasons: list[str]
    node: int = 0
    # Those in which another process was on the card.
    shared_samples: int | None = None


class Result(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """`settings` and `effective` stay dicts, which keep whatever was stored. `asked` and `facts` are their types."""

    format: int
    id: str
    preset: str
    variant: str
    group: str | None
    slot: int
    round: int
    folder: str
    status: Status
    created_at: float
    command: str
    labels: list[str]
    notices: list[str]
    settings: dict[str, Any]
    effective: dict[str, Any]
    world_size: int
    step_ms: list[list[float]]
    warmup_step_ms: list[float]
    median_step_ms: float | None
    # Seconds of each finished repeat, under encode, denoise, decode and total.
    repeat_s: dict[str, list[float]]
    load_s: float | None
    warmup_s: float | None
    compile_s: float | None
    encode_s: float | None
    denoise_s: float | None
    decode_s: float | None
    check_s: float | None
    save_s: float | None
    total_s: float | None
    peak_memory_bytes: int | None
    peak_denoise_memory_bytes: int | None
    peak_reserved_bytes: int | None
    peak_host_bytes: int | None
    phases: list[PhaseRecord]
    gpus: list[GpuRecord]
    recompiles: list[CompileIncident]
    graph_breaks: list[CompileIncident]
    profile: Profiled | None
    diagnosis: Diagnosed | None
    check: Check
    warnings: list[str]
    error: Cause | None
    environment: dict[str, Any]
    # After a hang: where each rank was, innermost call first.
    stacks: dict[int, str] = {}
    projection: Projection | None = None
    # The user's own, from `label.txt`.
    label: str = ""
    # By rank.
    gpu_uuids: dict[int, str] = {}
    peak_footprint_bytes: int | None = None
    # Those of the notices which say that a setting has no effect.
    idle_notices: list[str] | None = None
    # The user's own, from `note.txt`.
    note: str = ""
    # Other work kept the run waiting for cores, and the host set its pace.
    host_was_busy: bool = False
    mean_step_ms: float | None = None
    # In how many steps of a video every block ran, as a mean over the videos.
    computed_steps: float | None = None
    # From the start of its processes to its first finished video, less a download and the output check.
    first_video_s: float | None = None
    service: Service | None = None

    @cached_property
    def asked(self) -> Settings:
        """A setting that is newer than the run was off for it."""
        return Settings.of(self.settings)

    @property
    def kind(self) -> Kind:
        return kind_of(self.asked, self.facts.is_calibration, bool(self.facts.load))

    @property
    def usual_step_ms(self) -> float | None:
        steps = [ms for repeat in self.step_ms for ms in repeat]
        return usual_step_ms(self.median_step_ms, fmean(steps) if steps else None)

    @cached_property
    def facts(self) -> Effective:
        return msgspec.convert(self.effective, Effective)

    @cached_property
    def actual(self) -> Settings:
        return as_it_ran(self.settings, self.facts)

    @cached_property
    def requests(self) -> list[Request]:
        return requests_of(self.asked, self.facts)

    @property
    def settings_without_effect(self) -> list[str]:
        return older.idle_among(self.notices) if self.idle_notices is None else self.idle_notices

    @property
    def name(self) -> str:
        return run_name(self.preset, self.variant)

    @property
    def title(self) -> str:
        return run_name(self.preset, self.variant, self.label)

    @property
    def preset_reference(self) -> str:
        """Its name or its file, as the command has it. Two files may have one name."""
        return preset_of(self.command) or self.preset

    @property
    def overrides(self) -> str:
        """The flags that changed its preset."""
        return flags_of(self.command).partition("--nnodes ")[0].strip()

    @property
    def architecture(self) -> tuple[str, int] | None:
        return None if self.facts.parameters is None else (self.facts.model_class, self.facts.parameters)

    @property
    def cards(self) -> list[str]:
        return list(self.environment.get("devices") or ["GPU"] * len(self.facts.gpus))

    @property
    def hardware(self) -> str:
        cards = (f"{count}× {name.removeprefix('NVIDIA ')}" for name, count in Counter(self.cards).items())
        if (load := self.facts.load) and not self.cards:
            return urlsplit(load.url).netloc
        on_cpu, nodes = self.facts.device == "cpu", self.facts.nnodes
        devices = "CPU" if on_cpu else " + ".join(cards)
        if "projected" in self.labels:
            return f"{devices}, as one of {self.world_size} ranks"
        if on_cpu and self.world_size > 1:
            devices += f", {self.world_size} ranks"
        return f"{devices}, {nodes} nodes" if nodes > 1 else devices

    @property
    def version_of(self) -> dict[str, str]:
        """The driver and the libraries. One from git has its commit."""
        found = {"driver": self.environment.get("driver")} | self.environment.get("versions", {})
        commits = {name: f"+{one['commit'][:7]}" for name, one in self.environment.get("sources", {}).items()}
        return {name: version + commits.get(name, "") for name, version in found.items() if version}

    @property
    def versions(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.version_of.items())

    @property
    def has_all_ranks(self) -> bool:
        """Of a run on several nodes, only node 0's result does."""
        return not self.facts.node_rank

    @property
    def had_neighbour(self) -> bool:
        return bool(self.disturbance)

    @property
    def disturbance(self) -> str:
        """What makes its times those of a crowded machine, if anything does."""
        counts = [card.shared_samples for card in self.gpus if card.shared_samples is not None]
        if any(counts) if counts else older.had_neighbour(self.warnings):
            return "another process was on the GPU"
        return "the host was busy with other work" if self.host_was_busy else ""

    @property
    def device_peak_bytes(self) -> int | None:
        """What the memory gate compares. A CUDA graph's pool is reserved, and never counts as allocated."""
        if self.facts.device == "cpu":
            return self.peak_host_bytes
        has_graphs = self.facts.cudagraph or self.facts.compile_mode in GRAPHING_MODES
        return self.peak_reserved_bytes if has_graphs else self.peak_memory_bytes

    @property
    def footprint_bytes(self) -> int | None:
        """What a card must have room for. Where that was not measured, the allocator's part of it."""
        return self.peak_footprint_bytes or self.device_peak_bytes

    @property
    def runs_encoders(self) -> bool:
        return self.asked.weights == "pretrained" if self.facts.runs_encoders is None else self.facts.runs_encoders

    @property
    def check_text(self) -> str:
        return describe_verdict(self.check.verdict, self.asked.check_limit)

    @property
    def workload(self) -> str:
        extent = {"forward": "transformer alone", "attention": "first block"}.get(self.asked.scope)
        steps = self.facts.num_inference_steps
        facts, extent = self.facts, extent or (f"{steps} steps" if steps != 1 else "1 step")
        batch = f"{self.asked.batch_size} videos of " if self.asked.batch_size > 1 else ""
        shape = f"{facts.num_frames} × {facts.height} × {facts.width}"
        pairs = f", {len(self.requests)} pairs of prompt and seed" if len(self.requests) > 1 else ""
        return f"{facts.model}, {batch}{shape}, {extent}, {facts.load.text if facts.load else facts.dtype}{pairs}"
