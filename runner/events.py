"""The messages of a run. Workers and the supervisor write them, and the journal stores them, one JSON line each."""

import time
from typing import Any, Literal

import msgspec

FORMAT = 1

Phase = Literal["start", "load", "warmup", "encode", "denoise", "decode", "save"]
Status = Literal["queued", "running", "ok", "failed", "cancelled", "interrupted"]


class Message(msgspec.Struct, tag=True, kw_only=True):
    at: float = msgspec.field(default_factory=time.time)


class RunQueued(Message):
    """The first line of every journal."""

    format: int
    id: str
    preset: str
    command: str
    world_size: int
    settings: dict[str, Any]
    effective: dict[str, Any]
    notices: list[str]


class RunWaiting(Message):
    behind: list[str]


class RunStarted(Message):
    environment: dict[str, Any]


class RunEnded(Message):
    status: Status


class GpuSample(Message):
    """One reading from NVML. A sensor that the card lacks is None."""

    gpu: int
    utilization_percent: int | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    power_w: float | None
    power_limit_w: float | None
    temperature_c: int | None
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    throttle_reasons: list[str] | None


class RankStarted(Message):
    rank: int
    pid: int


class DeviceOpened(Message):
    rank: int
    gpu: int
    uuid: str


class RankFinished(Message):
    rank: int


class Observed(Message):
    """Facts about what really ran, which join the result's `effective`."""

    facts: dict[str, Any]


class Memory(msgspec.Struct, frozen=True):
    """Peaks since the phase began. The device's are None on the CPU."""

    allocated_bytes: int | None
    reserved_bytes: int | None
    host_bytes: int | None


class PhaseStarted(Message):
    """`repeat` counts from 0, and is None outside the timed repeats."""

    rank: int
    phase: Phase
    repeat: int | None


class PhaseEnded(Message):
    rank: int
    phase: Phase
    repeat: int | None
    seconds: float
    memory: Memory


class StepEnded(Message):
    """`step` counts from 0. `repeat` is None in the warm-up."""

    rank: int
    repeat: int | None
    step: int
    ms: float
    memory: Memory


class CompileMessage(Message):
    rank: int
    phase: Phase
    repeat: int | None
    step: int | None
    function: str


class Compiled(CompileMessage):
    """Time spent compiling or tuning. `graphs` is 0 when no graph came of it."""

    seconds: float
    graphs: int


class Recompiled(CompileMessage):
    reason: str


class GraphBroke(CompileMessage):
    reason: str


class KernelTime(msgspec.Struct, frozen=True):
    name: str
    calls: int
    total_ms: float


class Profiled(Message):
    """`kernels` are the slowest; `total_ms` covers all of them, over `steps` steps."""

    rank: int
    trace: str
    steps: int
    total_ms: float
    kernels: list[KernelTime]


class Failed(Message):
    """`rank` is None when the cause lies outside the ranks."""

    rank: int | None
    phase: Phase
    message: str


Event = (
    RunQueued
    | RunWaiting
    | RunStarted
    | RunEnded
    | GpuSample
    | RankStarted
    | DeviceOpened
    | RankFinished
    | Observed
    | PhaseStarted
    | PhaseEnded
    | StepEnded
    | Compiled
    | Recompiled
    | GraphBroke
    | Profiled
    | Failed
)

_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event) + b"\n"


class EventStream:
    """Decodes events from bytes that arrive in pieces of any size."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Event]:
        whole_lines, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        return _DECODER.decode_lines(whole_lines)
