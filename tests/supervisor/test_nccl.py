"""What vidbench makes of NCCL's logs, errors and hangs. tests/gpu runs the real one."""

import subprocess
import sys

import pytest

from runner import events
from runner.child_environment import child_environment
from runner.preflight.plan import Job
from runner.results.reports.remedies import remedy
from runner.results.store.result import Cause
from runner.results.store.state import RunState
from runner.supervisor import hangs
from runner.worker.nccl import transports_in
from tests.support.group import plan_for
from tests.support.machines import with_gpus

FALLING_BACK = """
import sys, torch, torch.distributed as dist
from runner.worker.device import Device
from runner.worker.joining import connect_or_use_gloo
from runner.worker.measure.timeline import Timeline
from runner.worker.peers import Peers
from runner.preflight.resolve import resolve
from runner.preflight.machine import Machine

rank, store = int(sys.argv[1]), dist.FileStore(sys.argv[2], 2)
settings, _ = resolve([], {"ulysses_degree": 2}, Machine())
mesh = connect_or_use_gloo("nccl", store, Peers(store, rank, 2), settings, Timeline(Device("cpu"), rank, print))
print(dist.get_backend(), mesh.ulysses.gather(torch.tensor([rank]), 0, [1, 1]).tolist())
"""


def test_where_nccl_fails_the_ranks_say_so_and_use_gloo(tmp_path):
    variables = child_environment() | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", FALLING_BACK, rank, tmp_path / "store"], env=variables, stdout=-1, text=True
        )
        for rank in "01"
    ]
    first, second = (rank.communicate(timeout=300)[0].splitlines() for rank in ranks)
    assert first[-1] == second[-1] == "gloo [0, 1]"
    assert "NCCL cannot run several ranks on this card" in first[0]


def test_the_transports_are_read_from_the_log():
    log = """
    node:7:9 [0] NCCL INFO Channel 00/1 : 0[0] -> 1[1] via P2P/CUMEM
    node:7:9 [0] NCCL INFO Channel 01 : 0[0] -> 2[2] via SHM/direct/direct
    node:7:9 [0] NCCL INFO Channel 00/1 : 0[0] -> 4[0] [send] via NET/IB/0/GDRDMA/Shared
    node:7:9 [0] NCCL INFO Using network Socket
    """
    assert transports_in(log) == ["NET/IB", "P2P", "SHM"]


def test_a_small_dev_shm_is_not_taken_for_a_full_disk():
    shm = "DistBackendError: NCCL error.\nLast error:\nfailed to extend /dev/shm/nccl-a, No space left on device (28)"
    assert ["--shm-size" in remedy(Cause(0, "start", text)) for text in (shm, "No space left on device")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("devices", "where"),
    [
        (["in a collective", "idle", "in a collective"], "This rank is in step"),
        (["busy", "idle", "busy"], "This rank is in step"),
        (["in a collective", "computing", "in a collective"], "GPU is stuck in a kernel"),
    ],
)
def test_under_nccl_the_devices_tell_which_rank_is_late(tmp_path, monkeypatch, devices, where):
    """Every host has run ahead, and stands in the same line."""
    monkeypatch.setattr(hangs, "_ANSWER_S", 0)
    job, state = Job(plan_for(with_gpus()), "", "", str(tmp_path)), RunState()
    for rank, device in enumerate(devices):
        job.stack_file(rank).write_text('Thread 1 (most recent call first):\n  File "scheduler.py", line 9 in step\n')
        job.device_state_file(rank).write_text(device)
        state.apply(events.RankStarted(rank, 0))
    unreachable = type("Process", (), {"send_signal": lambda *_: None})()
    for stack in hangs.collect_stacks(job, dict.fromkeys(range(3), unreachable)):
        state.apply(stack)
    blamed = hangs.blame(state, 10)
    assert (blamed.rank, where in blamed.message, "either" in blamed.message) == (1, True, False)
