"""The messages of a run. Workers and the supervisor write them, and the journal stores them, one JSON line each."""

import signal
import time
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import msgspec

from vidbench.traits import Stream as Stream

FORMAT = 1
LATENTS_FILE = "latents.npy"
FRAMES_FILE = "frames.npy"
STEP_PLAN_FILE = "step-plan.json"
# Asks a rank to write down where it is.
STACK_SIGNAL = signal.SIGUSR2
# Importing torch from a cold network disk takes long, and no short timeout is meant for that.
LEAST_START_S = 120

Phase = Literal[
    "start",
    "download",
    "load",
    "reference",
    "options",
    "warmup",
    "encode",
    "denoise",
    "decode",
    "save",
    "check",
    "diagnose",
    "calibrate",
    "yardsticks",
    # Of a command: one start of its program, and one video that it times.
    "program",
    "pass",
    # Of a load test.
    "requests",
]
Status = Literal["queued", "running", "ok", "failed", "cancelled", "interrupted"]
# Of a rank in a run that hangs. "busy" is one of the last two, where they cannot be told apart.
DeviceState = Literal["idle", "busy", "computing", "in a collective"]
Verdict = Literal["passed", "lossy", "failed", "unchecked"]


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
    group: str | None = None
    slot: int = 0
    round: int = 0
    variant: str = ""
    idle_notices: list[str] | None = None


class RunWaiting(Message):
    behind: list[str]


class RunStarted(Message):
    environment: dict[str, Any]


class NodeJoined(Message):
    """`settings` are those on which all nodes must agree."""

    node: int
    settings: dict[str, Any]
    environment: dict[str, Any]


class RunEnded(Message):
    status: Status


class Card(NamedTuple):
    node: int
    gpu: int

    def __str__(self) -> str:
        return f"{self.gpu} of node {self.node}" if self.node else str(self.gpu)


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
    other_processes: int | None = None
    node: int = 0

    @property
    def card(self) -> Card:
        return Card(self.node, self.gpu)


class HostSample(Message):
    """One reading of the whole machine. `lost_cores` is how many of the run's threads other work kept waiting."""

    cpu_percent: float
    memory_used_bytes: int
    memory_total_bytes: int
    received_bytes_per_s: int
    lost_cores: float | None = None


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


class Downloading(Message):
    """Of a checkpoint. What the cache had already counts as done."""

    done_bytes: int
    total_bytes: int


class Calibrating(Message):
    """Counted in computed steps."""

    activity: str
    done: int
    total: int


class RequestSent(Message):
    """Of a load test. `late_s` is how long after it was due."""

    number: int
    late_s: float


class RequestEnded(Message):
    """`seconds` run from when it was due to the last byte of its video, or to its failure."""

    number: int
    seconds: float
    failure: str = ""
    detail: str = ""
    polling_s: float = 0.0
    server_s: float | None = None
    stages_s: dict[str, float] = {}


class VideoDecoded(Message):
    number: int
    failure: str
    detail: str


class Warned(Message):
    """Something went wrong that does not end the run. It joins the result's `warnings`."""

    message: str


class Memory(msgspec.Struct, frozen=True):
    """Peaks since the phase began. The device's are None on the CPU. The footprint is all that the process holds."""

    allocated_bytes: int | None
    reserved_bytes: int | None
    host_bytes: int | None
    footprint_bytes: int | None = None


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
    """`step` counts from 0. `repeat` is None in the warm-up. `wait_ms` is the part spent waiting for other ranks."""

    rank: int
    repeat: int | None
    step: int
    ms: float
    memory: Memory
    wait_ms: float = 0.0
    # Whether every block ran, and nothing was forecast or reused. None where nobody counted.
    is_computed: bool | None = None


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


class FellBack(CompileMessage):
    """The compiler gave up on a function, which then runs eagerly."""

    reason: str


CompileEvent = Compiled | Recompiled | GraphBroke | FellBack


class KernelTime(msgspec.Struct, frozen=True):
    name: str
    calls: int
    total_ms: float


STEP_PARTS = ("self-attention", "cross-attention", "feed-forward", "norms", "other", "communication", "idle")


class Part(msgspec.Struct, frozen=True):
    """Of one step, or of the decode. `flops` is stock's work in it, on all ranks together."""

    name: str
    ms: float
    flops: int | None = None


class Profiled(Message):
    """`kernels` are the slowest; `total_ms` covers all of them, over `steps` steps. A later one adds the decode."""

    rank: int
    trace: str
    steps: int
    total_ms: float
    kernels: list[KernelTime]
    parts: list[Part] = []
    decode_parts: list[Part] = []
    decoder_dtype: str = ""


class MaskVariant(StrEnum):
    DENSE = "dense mask"
    NONE = "no mask"
    DENSE_TRIMMED = "dense mask, trimmed"
    NONE_TRIMMED = "no mask, trimmed"
    KEY_ONLY = "key-only mask"


class VariantTime(msgspec.Struct, frozen=True):
    """`name` is a MaskVariant, or a provider, which gets no mask and no padding. `problem` says why it has no time."""

    name: str
    ms: float | None = None
    mask_bytes: int | None = None
    error: float | None = None
    same_result: bool | None = None
    problem: str | None = None


class AttentionCall(msgspec.Struct, frozen=True, kw_only=True):
    """`stock` names the variant that diffusers runs."""

    batch: int
    heads: int
    head_size: int
    dtype: str
    queries: int
    keys: int
    valid_keys: list[int]
    stock: str
    stock_mask_bytes: int | None
    variants: list[VariantTime]


class AttentionKept(msgspec.Struct, frozen=True):
    """The share of a layer's attention that falls in the blocks that sparse attention chose."""

    step: int
    layer: int
    mean: float
    worst_head: float


class Diagnosed(Message):
    """The first call is the one over the video. Any others are masked cross-attention."""

    video_tokens: int | None
    streams: list[Stream]
    calls: list[AttentionCall]
    kept: list[AttentionKept] = []


class Measure(msgspec.Struct, frozen=True):
    """`error` is None for NaN or infinity. `stock` is what rounding alone does to the stock model."""

    name: str
    error: float | None
    limit: float
    stock: float | None


class AuditedStep(msgspec.Struct, frozen=True):
    """The transformer's error in one step of a timed repeat. Where work was skipped, it has no `limit` from stock."""

    repeat: int
    step: int
    error: float | None
    limit: float | None
    # Stock diffusers, or that with the run's lossy settings and nothing else.
    against: Literal["stock", "same loss"] = "stock"


class Checked(Message):
    verdict: Verdict
    reason: str
    measures: list[Measure] = msgspec.field(default_factory=list)
    steps: list[AuditedStep] = msgspec.field(default_factory=list)


class StacksWanted(Message):
    """The run has been silent for too long."""


class RankStack(Message):
    """Innermost call first, or empty if the rank did not answer. `waiting` is for another rank, or for the device."""

    rank: int
    stack: str
    waiting: bool
    device: DeviceState | None = None


class Failed(Message):
    """`rank` is None when the cause lies outside the ranks. A `secondary` failure is the loss of another rank."""

    rank: int | None
    phase: Phase
    message: str
    secondary: bool = False
    # A `Fault`. It is text, so that the kinds of a later version can be read.
    kind: str | None = None


Event = (
    RunQueued
    | RunWaiting
    | RunStarted
    | NodeJoined
    | RunEnded
    | GpuSample
    | HostSample
    | RankStarted
    | DeviceOpened
    | RankFinished
    | Observed
    | Downloading
    | Calibrating
    | RequestSent
    | RequestEnded
    | VideoDecoded
    | Warned
    | PhaseStarted
    | PhaseEnded
    | StepEnded
    | CompileEvent
    | Profiled
    | Diagnosed
    | Checked
    | StacksWanted
    | RankStack
    | Failed
)

_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def decode_event(line: bytes) -> Event:
    return _DECODER.decode(line)
