"""What this machine can run, learnt from a probe in another process so that torch is never imported here."""

import hashlib
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from runner.errors import Refusal
from runner.home import INSTALL_ROOT, child_environment, home, write_atomically
from runner.settings.nodes import Nodes

Answer = TypeVar("Answer")

_PROBE_TIMEOUT_S = 300
_FAILED_DOWNLOAD_KEPT_S = 3600
_DEVICE_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "CUDA_DEVICE_ORDER",
    "LD_LIBRARY_PATH",
    "HF_HUB_OFFLINE",
    "PATH",
)


class Gpu(msgspec.Struct, frozen=True):
    name: str
    uuid: str
    memory_bytes: int
    capability: tuple[int, int] | None = None


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """`kernels` maps each kernel module to None if it imports, or else to the reason that it does not."""

    accelerator: str | None = None
    gpus: tuple[Gpu, ...] = ()
    unusable_gpu: str | None = None
    kernels: dict[str, str | None] = {}
    has_cpp_compiler: bool = True
    versions: dict[str, str | None] = {}
    # Not probed: the command line says it.
    nodes: Nodes = Nodes()


def probe_machine(anew: bool = False) -> Machine:
    if anew:
        with suppress(OSError):
            _cache_file(("machine",)).unlink()
    # A GPU that could not be opened may have been merely busy, so that answer is not kept.
    machine = ask_probe(Machine, "machine")
    if machine.unusable_gpu:
        _cache_file(("machine",)).unlink(missing_ok=True)
    return machine


def hub_kernel_problem() -> str | None:
    """Fetches the hub's FA3 build. Returns why that failed, if it did."""
    problem = ask_probe(str, "hub-kernel")
    with suppress(OSError):
        if problem and time.time() - _cache_file(("hub-kernel",)).stat().st_mtime > _FAILED_DOWNLOAD_KEPT_S:
            _cache_file(("hub-kernel",)).unlink()
            problem = ask_probe(str, "hub-kernel")
    return problem or None


def ask_probe(answer_type: type[Answer], *question: str) -> Answer:
    cached = _cache_file(question)
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=answer_type)
    try:
        probe = subprocess.run(
            [sys.executable, "-m", "runner.worker.probe", *question],
            env=child_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"torch did not answer within {_PROBE_TIMEOUT_S} s. Does nvidia-smi work?") from None
    if probe.returncode:
        cause = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"Probing this environment failed: {cause or f'exit status {probe.returncode}'}")
    answer = probe.stdout.splitlines()[-1]
    with suppress(OSError):
        write_atomically(cached, answer)
    return msgspec.json.decode(answer, type=answer_type)


def _cache_file(question: tuple[str, ...]) -> Path:
    # Installing or removing a package changes its folder's modification time. The first entry is the working folder.
    libraries = [Path(entry) for entry in sys.path[1:] if entry != str(INSTALL_ROOT) or entry.endswith("-packages")]
    environment = (
        question,
        sys.executable,
        platform.node(),
        round(psutil.boot_time(), -2),
        [(str(path), path.stat().st_mtime) for path in [*libraries, Path(__file__)] if path.exists()],
        sorted(map(str, Path("/dev").glob("nvidia[0-9]*"))),
        [os.environ.get(name) for name in _DEVICE_VARIABLES],
    )
    return home() / "cache" / f"probe-{hashlib.sha256(repr(environment).encode()).hexdigest()[:16]}.json"
