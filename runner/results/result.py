"""The stored result of a run: `result.json`. docs/results.md describes each field."""

from collections import Counter
from typing import Any, Literal

import msgspec

from runner.events import Phase, Profiled, Status


class Check(msgspec.Struct, frozen=True):
    verdict: Literal["passed", "lossy", "failed", "unchecked"] = "unchecked"
    error: float | None = None
    limit: float | None = None


class Cause(msgspec.Struct, frozen=True):
    rank: int | None
    phase: Phase
    message: str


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


class GpuRecord(msgspec.Struct, frozen=True):
    """One card over the timed repeats. The journal has every sample."""

    gpu: int
    samples: int
    mean_utilization_percent: float | None
    mean_power_w: float | None
    mean_sm_clock_mhz: float | None
    max_temperature_c: int | None
    max_memory_used_bytes: int | None
    throttle_reasons: list[str]


class Result(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    id: str
    preset: str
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
    check: Check
    warnings: list[str]
    error: Cause | None
    environment: dict[str, Any]

    @property
    def hardware(self) -> str:
        if self.effective["device"] == "cpu":
            return "CPU" if self.world_size == 1 else f"CPU, {self.world_size} ranks"
        cards = Counter(self.environment.get("devices") or ["GPU"] * len(self.effective["gpus"]))
        return " + ".join(f"{count}× {name.removeprefix('NVIDIA ')}" for name, count in cards.items())

    @property
    def workload(self) -> str:
        shape = "{num_frames} × {height} × {width}, {num_inference_steps} steps".format_map(self.effective)
        return f"{self.effective['model']}, {shape}, {self.effective['dtype']}"
