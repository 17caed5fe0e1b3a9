"""What NCCL is told before it starts, and what it tells afterwards. The only user of torch's flight recorder."""

import json
import os
import re
from pathlib import Path
from typing import Any

import torch

from runner.events import DeviceState
from runner.preflight.plan import Job

# As in "Channel 00/1 : 0[0] -> 1[1] via P2P/CUMEM", "via SHM/direct/direct" and "[send] via NET/IB/0/GDRDMA".
_CONNECTION = re.compile(r"Channel .* via (P2P|SHM|NET/[A-Za-z][\w ]*\w)")


def prepare(job: Job, rank: int) -> None:
    if job.plan.actual.placement == "shared":
        os.environ["NCCL_HOSTID"] = f"vidbench-rank-{rank}"
    if not job.plan.actual.records_graphs:
        # Records when a collective starts on the device, which tells a rank that waits from one that has not come.
        os.environ.setdefault("TORCH_NCCL_ENABLE_TIMING", "1")
    if "NCCL_DEBUG_FILE" not in os.environ:
        # NCCL names its transports only in its log.
        os.environ["NCCL_DEBUG_FILE"] = str(_log_file(job, rank))
        if os.environ.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
            os.environ |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV"}


def version() -> str:
    return ".".join(map(str, torch.cuda.nccl.version()))


def transports(job: Job, rank: int) -> list[str]:
    log = _log_file(job, rank)
    return transports_in(log.read_text(errors="replace")) if log.exists() else []


def transports_in(log: str) -> list[str]:
    return sorted(set(_CONNECTION.findall(log)))


def write_device_state(job: Job, rank: int, device: torch.device) -> None:
    """For a run that hangs. The host's stack cannot say this, because it runs ahead of the device."""
    torch.cuda.set_device(device)
    job.device_state_file(rank).write_text(_device_state(device))


def _device_state(device: torch.device) -> DeviceState:
    if torch.cuda.default_stream(device).query():
        return "idle"
    if os.environ.get("TORCH_NCCL_ENABLE_TIMING") != "1":
        return "busy"
    c10d: Any = torch._C._distributed_c10d
    recorded = json.loads(c10d._dump_nccl_trace_json(includeCollectives=True, onlyActive=False)).get("entries")
    if not recorded:
        return "busy"
    return "in a collective" if any(entry["state"] == "started" for entry in recorded) else "computing"


def _log_file(job: Job, rank: int) -> Path:
    return Path(job.folder, f"nccl-rank{rank}.log")
