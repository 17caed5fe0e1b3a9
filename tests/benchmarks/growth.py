"""How the supervisor's and the dashboard's cost grows with the journal.

Both are the real ones. The ranks are a stand-in: one process, which sends every rank's steps over real sockets.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import msgspec

from runner import events
from runner.cli.progress_display import show_progress
from runner.preflight.machine import Machine, probe_machine
from runner.preflight.plan import Job
from runner.preflight.planning import preflight
from runner.supervisor import launch
from runner.supervisor.run import supervise
from tests.support.terminal import Terminal
from vidbench.settings.presets import load_preset

MEMORY = events.Memory(2**30, 2**31, 2**29)
STEP_S = 0.05
SIZES = [(4, 50), (4, 500), (40, 50), (40, 500)]
ITSELF = [sys.executable, "-m", "tests.benchmarks.growth"]


def act_as_ranks(job_file):
    job = msgspec.json.decode(Path(job_file).read_bytes(), type=Job)
    settings = job.plan.actual
    links = [socket.socket(socket.AF_UNIX) for _ in range(settings.world_size)]

    def send(kind, *fields):
        for rank, link in enumerate(links):
            link.sendall(events.encode_event(kind(rank, *fields)))

    for link in links:
        link.connect(job.socket)
    send(events.RankStarted, os.getpid())
    for repeat in range(settings.repeats):
        send(events.PhaseEnded, "encode", repeat, 0.1, MEMORY)
        send(events.PhaseStarted, "denoise", repeat)
        for step in range(settings.num_inference_steps):
            time.sleep(STEP_S)
            send(events.StepEnded, repeat, step, 1000 * STEP_S, MEMORY)
        send(events.PhaseEnded, "denoise", repeat, STEP_S * settings.num_inference_steps, MEMORY)
    send(events.RankFinished)
    time.sleep(60)


def act_as_supervisor(ranks, steps):
    values = {"size": "full", "scope": "denoise", "ring_degree": int(ranks), "num_inference_steps": int(steps)}
    plan = preflight(load_preset("wan_stock"), values, Machine())
    began_s = time.process_time()
    with (
        patch.object(
            launch, "torchrun_command", lambda plan, scratch: [*ITSELF, "ranks", str(scratch / launch.JOB_FILE)]
        ),
        show_progress() as observer,
    ):
        result = supervise(plan, observer)
    assert list(map(len, result.step_ms)) == [int(steps)] * 3, result.error
    journal_mb = Path(result.folder, "events.jsonl").stat().st_size / 1e6
    print(journal_mb, time.process_time() - began_s, peak_mb(os.getpid()))


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main():
    print("| Ranks | Steps | Journal, MB | Supervisor: CPU, s | Memory, MB | Dashboard: CPU, s | Memory, MB |")
    for ranks, steps in SIZES:
        with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, VIDBENCH_HOME=home):
            probe_machine()
            with Terminal() as terminal:
                terminal.seen_at("wan_stock")
                terminal.press("2")
                time.sleep(3)
                began_s = sum(terminal.usage.cpu_times()[:2])
                printed = subprocess.check_output(
                    [*ITSELF, "supervisor", str(ranks), str(steps)], stderr=subprocess.DEVNULL
                )
                assert terminal.has_shown("DENOISE")
                figures = [
                    *map(float, printed.split()),
                    sum(terminal.usage.cpu_times()[:2]) - began_s,
                    peak_mb(terminal.process.pid),
                ]
        print(f"| {ranks} | 3 × {steps} |", *(f"{figure:.3g} |" for figure in figures), flush=True)


if __name__ == "__main__":
    role, *arguments = sys.argv[1:] or ["main"]
    {"main": main, "ranks": act_as_ranks, "supervisor": act_as_supervisor}[role](*arguments)
