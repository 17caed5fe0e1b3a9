"""Starts torchrun, and ends every process of the run."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from runner.home import child_environment
from runner.results.store import LOG
from runner.settings.plan import Plan

JOB_FILE = "job.json"

# With these and a file rendezvous, a run on one node listens on nothing but loopback.
_LOOPBACK_ONLY = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_KILL_WAIT_S = 10


def torchrun_command(plan: Plan, scratch: Path) -> list[str]:
    return [
        *(sys.executable, "-m", "torch.distributed.run"),
        *("--nnodes", "1", "--nproc-per-node", str(plan.actual.world_size), "--max-restarts", "0"),
        *("--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file", "--rdzv-endpoint", str(scratch / "rdzv")),
        *("--local-addr", "127.0.0.1", "--log-dir", str(scratch / "torchrun")),
        *("-m", "runner.worker", str(scratch / JOB_FILE)),
    ]


def worker_environment(plan: Plan, scratch: Path) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": str(plan.threads_per_rank), "PYTHONUNBUFFERED": "1"}
    variables = defaults | child_environment() | _LOOPBACK_ONLY | plan.actual.env
    if plan.actual.compile_cache == "cold":
        variables |= {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"), "TRITON_CACHE_DIR": str(scratch / "triton")}
    return variables


def start_torchrun(plan: Plan, scratch: Path, folder: Path) -> subprocess.Popen[bytes]:
    with (folder / LOG).open("ab") as log:
        # In its own session Ctrl-C reaches the supervisor alone, and so is not taken for a failure.
        return subprocess.Popen(
            torchrun_command(plan, scratch),
            env=worker_environment(plan, scratch),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    """psutil compares start times, so a process id that has been reused is left alone."""
    doomed = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            root.suspend()  # So that it starts nothing new between the listing and the kill.
            doomed += [root, *root.children(recursive=True)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for _ in range(_KILL_WAIT_S * 20):
        doomed = [process for process in psutil.wait_procs(doomed, timeout=0.05)[1] if not _has_exited(process)]
        if not doomed:
            return


def _has_exited(process: psutil.Process) -> bool:
    """An orphan stays a zombie where nothing reaps it, as in many containers. Its threads hold the GPU until gone."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True
