"""How much memory a run needs on its fullest card and on the host. docs/memory.md has the method and its errors."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path

from msgspec.structs import replace

from runner.preflight.interpreter import Interpreter
from runner.preflight.recipes import loras_of
from runner.preflight.tracer import Traced, Weights, ask_tracer
from vidbench.errors import Refusal
from vidbench.pipelines.parts import DENOISERS, is_encoder
from vidbench.settings.model import Model
from vidbench.settings.schema import Settings
from vidbench.techniques import techniques_on
from vidbench.techniques.offload import SPARE_BYTES
from vidbench.traits import GENERIC

_CONTEXT_BYTES = int(0.85 * 2**30)
# Ranks that share a card talk through sockets, and took 0.45 GiB. The links between cards get an allowance.
_SHARED_NCCL_BYTES, _NCCL_BYTES = 2**29, 2 * 2**30
# The least that a CUDA context takes on any card.
_LEAST_CONTEXT_BYTES = 2**28
# On a full card the allocator gives free segments back, and then needs this much for each byte of activations.
_NEEDED = 1.5
# The kernels' workspaces, and compiled code still more, leave gaps that a trace does not see.
_UNSEEN, _UNSEEN_IF_COMPILED = 1.05, 1.1
# No trace has been this far above what was measured.
_CERTAIN_SHARE = 0.6
# An encoder that is fetched by the block has its embedding and one block on the card.
_FETCHED_SHARE, _MOST_FETCHED_BYTES = 0.25, 3 * 2**30
_ENCODING_BYTES = 2**29
# Python, torch and the frames.
_PROCESS_BYTES = 3 * 2**30
# What the check keeps of the stock model's and the run's tensors.
_CHECK_BYTES = 2**31
# More than any model's activations take for each pixel of a video.
_AMPLE_BYTES_A_PIXEL = 400


@dataclass(frozen=True)
class Estimate:
    """Of the fullest rank, by phase. Without a trace it has no `activations`."""

    weights: dict[str, int]
    activations: dict[str, int]
    overhead_bytes: int
    # What the allocator keeps for the activations of all phases, where there is room. None if each gives its own back.
    reserved_bytes: int | None = None
    # Of the blocks that `offload = "auto"` keeps where there is room.
    streamed_bytes: int = 0
    # A nearly full card may have this much free, and not in one piece.
    largest_tensor_bytes: int = 0
    # Of the weights that are loaded on the card, and leave it before the timed steps.
    leaving_bytes: int = 0

    @property
    def needs(self) -> dict[str, int]:
        return {phase: size + self.largest_tensor_bytes for phase, size in self._held.items()}

    @property
    def _held(self) -> dict[str, int]:
        with_gaps = {phase: min(_NEEDED * size, self.reserved_bytes or inf) for phase, size in self.activations.items()}
        return {
            phase: round(size + with_gaps.get(phase, 0) + self.overhead_bytes) for phase, size in self.weights.items()
        }

    @property
    def needed_bytes(self) -> int:
        return max(self.needs.values())

    def footprint_on(self, room_bytes: int) -> int:
        """The allocator keeps more if the card has more."""
        denoising = self._held["denoise"]
        if self.reserved_bytes:
            denoising = self.weights["denoise"] + self.reserved_bytes + self.overhead_bytes
        usable = room_bytes - SPARE_BYTES * bool(self.streamed_bytes)
        return max(*self._held.values(), min(denoising + self.streamed_bytes, usable)) - self.leaving_bytes

    @property
    def least_bytes(self) -> int:
        """With less, it is sure to run out of memory."""
        sizes = (size + _CERTAIN_SHARE * self.activations.get(phase, 0) for phase, size in self.weights.items())
        return round(max(sizes)) + _LEAST_CONTEXT_BYTES


def estimate(settings: Settings, model: Model, interpreter: Interpreter) -> Estimate:
    """Only a known family can be traced. Of any other pipeline, it has the weights."""
    if model.family == GENERIC:
        return of_the_weights(settings, model)
    return _estimate(settings, model, ask_tracer(settings, model, interpreter))


def of_the_weights(settings: Settings, model: Model) -> Estimate:
    saved = 0.75 if settings.dtype == "float32" else 0.5
    sizes = {name: Weights(size, size, 0, int(size * saved)) for name, size in stock_bytes(settings, model).items()}
    return _estimate(settings, model, Traced(sizes, {}, 0, 0))


def estimate_for(room_bytes: int, settings: Settings, model: Model, interpreter: Interpreter) -> Estimate:
    """Traces only if the activations can matter, since the first trace takes about ten seconds."""
    quick = of_the_weights(settings, model)
    ample = _AMPLE_BYTES_A_PIXEL * settings.batch_size * settings.num_frames * settings.height * settings.width
    # Ranks that share a card have their peaks at different times.
    is_traceable = settings.size != "tiny" and settings.placement != "shared"
    if is_traceable and quick.least_bytes <= room_bytes < quick.needed_bytes + ample:
        with suppress(Refusal):
            return estimate(settings, model, interpreter)
    return quick


def stock_bytes(settings: Settings, model: Model) -> dict[str, int]:
    """Of each component whose size is known, as it is loaded. The encoders are among them, even if left out."""
    known = {name: part.parameters for name, part in (model.components | model.encoders).items()} | model.stored
    dtypes = {name: model.vae_dtype(settings) if name == "vae" else settings.dtype for name in known}
    sizes = {name: count * (4 if dtypes[name] == "float32" else 2) for name, count in known.items() if count}
    return sizes | _packed_bytes(settings)


def encoder_bytes(settings: Settings, model: Model) -> int:
    return sum(size for name, size in stock_bytes(settings, model).items() if is_encoder(name))


def loads_on_the_host(settings: Settings, model: Model, room_bytes: int | None) -> bool:
    """Whether the transformers wait there until the options are applied, because as they are they crowd the card."""
    if settings.offload != "none" or settings.shard_weights:
        return True
    if settings.layerwise_casting and settings.weights == "pretrained":
        return True
    as_loaded = of_the_weights(replace(settings, quantize="none", layerwise_casting=False), model)
    # A layer is quantised beside the others, which are still whole.
    spare = SPARE_BYTES * (settings.quantize != "none" or settings.layerwise_casting)
    return room_bytes is not None and as_loaded.needed_bytes + spare > room_bytes


def reads_by_the_block(settings: Settings) -> bool:
    """Whether a rank shards each block before it reads the next. LoRAs and single files need the whole model."""
    is_a_plain_folder = settings.weights == "pretrained" and not settings.transformer_files and not loras_of(settings)
    return settings.shard_weights and is_a_plain_folder


def first_rank_runs_stock(settings: Settings) -> bool:
    """For the check, or to count a step's arithmetic. It then holds the whole transformer for a while."""
    return settings.check or settings.profile or settings.scope == "forward"


def weight_bytes_on_host(settings: Settings, model: Model, room_bytes: int | None, ranks: int) -> int:
    """Of the first `ranks` together."""
    whole = _loaded_bytes(settings, model, room_bytes)
    if not reads_by_the_block(settings):
        return ranks * whole
    # On the CPU a rank keeps its share. With a card, the layers around the blocks and one block take about as much.
    denoisers = sum(size for name, size in stock_bytes(settings, model).items() if name in DENOISERS)
    spared = denoisers - denoisers // settings.world_size
    return ranks * whole - (ranks - first_rank_runs_stock(settings)) * spared


def _loaded_bytes(settings: Settings, model: Model, room_bytes: int | None) -> int:
    """Each rank reads a checkpoint into a copy of its own. Random weights are drawn on the card."""
    made_up = model.makes_up_inputs(settings)
    sizes = {name: size for name, size in stock_bytes(settings, model).items() if not (made_up and is_encoder(name))}
    if settings.weights == "pretrained" or room_bytes is None or loads_on_the_host(settings, model, room_bytes):
        return sum(sizes.values())
    return sum(size for name, size in sizes.items() if is_encoder(name) and settings.offload_encoders)


def host_bytes(settings: Settings, model: Model, room_bytes: int | None) -> int:
    """Of all ranks."""
    beside_the_weights = settings.processes * _PROCESS_BYTES + settings.check * _CHECK_BYTES
    return weight_bytes_on_host(settings, model, room_bytes, settings.processes) + beside_the_weights


def _packed_bytes(settings: Settings) -> dict[str, int]:
    if any(technique.reads_weights for technique in techniques_on(settings)):
        return {}
    files = {name: Path(file) for name, file in settings.transformer_files.items() if file.endswith(".gguf")}
    return {name: file.stat().st_size for name, file in files.items() if file.is_file()}


def _estimate(settings: Settings, model: Model, traced: Traced) -> Estimate:
    packed = _packed_bytes(settings)
    denoisers = [_as_run(settings, one, packed.get(name)) for name, one in traced.weights.items() if name in DENOISERS]
    others = [one.whole for name, one in traced.weights.items() if name not in DENOISERS and not is_encoder(name)]
    encoders = 0 if model.makes_up_inputs(settings) else encoder_bytes(settings, model)
    weights = _resident_bytes(settings, denoisers, sum(others), encoders)
    activations = dict(traced.activations)
    reserved = round(traced.reserved * (_UNSEEN if settings.compile_mode == "none" else _UNSEEN_IF_COMPILED))
    if activations and encoders:
        activations["encode"] = max(activations["encode"], _ENCODING_BYTES)
        reserved = max(reserved, activations["encode"])
    if settings.records_graphs and activations:  # A graph keeps its pool.
        pool = activations["denoise"]
        activations = {phase: size + pool * (phase != "denoise") for phase, size in activations.items()}
        reserved += pool * (settings.scope == "pipeline")
    phases = {"pipeline": ("encode", "denoise", "decode"), "denoise": ("encode", "denoise")}
    nccl = _SHARED_NCCL_BYTES if settings.placement == "shared" else _NCCL_BYTES
    return Estimate(
        {phase: weights[phase] for phase in phases.get(settings.scope, ("denoise",))},
        activations,
        _CONTEXT_BYTES + nccl * (settings.processes > 1),
        None if settings.vae_budget or settings.offload == "model" else reserved,
        max((one.in_blocks for one in denoisers), default=0) if settings.offload == "auto" else 0,
        traced.largest_tensor,
        sum(others) * (settings.scope == "forward"),
    )


def _as_run(settings: Settings, loaded: Weights, packed_bytes: int | None) -> Weights:
    saved = loaded.saved_in_fp8 * (settings.quantize == "fp8" or settings.layerwise_casting)
    whole = packed_bytes or loaded.whole - saved
    in_blocks = max(loaded.in_blocks - (loaded.whole - whole), 0)
    return Weights(whole, in_blocks, loaded.largest_block * in_blocks // max(loaded.in_blocks, 1))


def _resident_bytes(settings: Settings, denoisers: list[Weights], others: int, encoders: int) -> dict[str, int]:
    if settings.offload == "model":
        largest = max((one.whole for one in denoisers), default=0)
        return {"encode": max(encoders, others), "denoise": largest, "decode": others}
    kept = 0 if settings.offload != "none" else 1 / settings.world_size if settings.shard_weights else 1
    always = others + sum(one.whole - round(one.in_blocks * (1 - kept)) for one in denoisers)
    # The one that runs, the one that comes, and with sharding the buffer that it is gathered in.
    passing = (
        0 if kept == 1 else (2 + settings.shard_weights) * max((one.largest_block for one in denoisers), default=0)
    )
    if settings.offload != "none" or settings.offload_encoders:
        fetched = min(round(_FETCHED_SHARE * encoders), _MOST_FETCHED_BYTES)
        return {"encode": always + fetched, "denoise": always + passing, "decode": always}
    return {"encode": always + encoders, "denoise": always + encoders + passing, "decode": always + encoders}
