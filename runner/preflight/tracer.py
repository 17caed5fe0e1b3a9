"""Asks another process how large a run's weights and activations are. It needs no GPU and no checkpoint."""

import subprocess
import threading
from contextlib import suppress

import msgspec

from runner.preflight.interpreter import Interpreter
from runner.preflight.machine import cache_file
from vidbench.errors import Refusal
from vidbench.home import write_atomically
from vidbench.settings.model import Model
from vidbench.settings.schema import Settings

# The settings that change the activations, and that can act on shapes alone. The others stay at their defaults.
_TRACED = (
    *("model_id", "num_frames", "height", "width", "fps", "dtype", "batch_size", "image", "last_image"),
    *("pipeline_args", "guidance", "ulysses_degree", "ring_degree", "ulysses_chunks", "scalar_timestep", "fuse_qkv"),
    *("trim_text", "trim_context", "skip_blank_encode", "step_cache", "step_cache_threshold"),
    *("vae_tiling", "vae_budget", "vae_channels_last", "vae_fuse"),
)


class Weights(msgspec.Struct, frozen=True):
    """Bytes of one model, as it is loaded."""

    whole: int
    in_blocks: int = 0
    largest_block: int = 0
    saved_in_fp8: int = 0


class Traced(msgspec.Struct, frozen=True):
    """The encoders do not run. `activations` are the peaks beside the weights, in encode, denoise and decode."""

    weights: dict[str, Weights]
    activations: dict[str, int]
    # For the activations of all phases, on a card that has room.
    reserved: int
    largest_tensor: int


class Question(msgspec.Struct, frozen=True):
    settings: Settings
    model: Model


# Importing takes longer than tracing, so each process stays for further questions. It ends when none comes.
_tracers: dict[Interpreter, subprocess.Popen[bytes]] = {}
_asking = threading.Lock()


def ask_tracer(settings: Settings, model: Model, interpreter: Interpreter) -> Traced:
    question = msgspec.json.encode(Question(_to_trace(settings, model), model))
    # An answer from before an upgrade may have other fields.
    cached = cache_file(interpreter, "trace", *Traced.__struct_fields__, question.decode())
    try:
        answer = cached.read_bytes()
    except OSError:
        with _asking:
            answer = _answer(question, interpreter) or _answer(question, interpreter)
        if not answer:
            raise Refusal("The process that traces the activations ended without an answer.") from None
        with suppress(OSError):
            write_atomically(cached, answer)
    found: Traced | str = msgspec.json.decode(answer, type=Traced | str)
    if isinstance(found, str):
        raise Refusal(f"The activations of {model.title} cannot be traced: {found}")
    return found


def _to_trace(settings: Settings, model: Model) -> Settings:
    own = {name: getattr(settings, name) for name in _TRACED}
    return Settings.of(
        model.defaults
        | own
        | {
            "weights": "random",
            "scope": "pipeline" if settings.scope == "pipeline" else "denoise",
            "guidance_scale": 2.0 if settings.guided else 1.0,
            "attention_provider": "stock" if settings.attention_provider == "stock" else "sdpa",
            "compile_mode": "none" if settings.compile_mode == "none" else "default",
            # Where these two do nothing, they need no trace of their own.
            "vae_slicing": settings.vae_slicing and settings.batch_size > 1,
            "vae_parallel": settings.vae_parallel and settings.world_size > 1,
            # It is as large, and float16 needs a look at the values.
            "vae_dtype": "bfloat16" if settings.vae_dtype == "float16" else settings.vae_dtype,
        }
    )


def _answer(question: bytes, interpreter: Interpreter) -> bytes:
    """Empty if the process has ended meanwhile."""
    tracer = _tracers.pop(interpreter, None) or subprocess.Popen(
        [interpreter.executable, "-m", "runner.worker.sizing"],
        env=interpreter.variables() | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    answer = b""
    assert tracer.stdin and tracer.stdout
    try:
        with suppress(BrokenPipeError):
            tracer.stdin.write(question + b"\n")
            tracer.stdin.flush()
            answer = tracer.stdout.readline()
    finally:
        if answer:
            _tracers[interpreter] = tracer
        else:
            tracer.kill()
            tracer.communicate()
    return answer
