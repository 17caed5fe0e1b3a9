"""Runs a plan under a supervisor of its own, which outlives the program that started it."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec

from runner.errors import Refusal
from runner.events import Event, RunQueued
from runner.home import child_environment, runs_folder
from runner.results.state import RunState
from runner.settings.plan import Plan
from runner.supervisor.run import supervise


def start_detached(plan: Plan) -> Path:
    """Returns the run's folder as soon as the run is in the queue."""
    starter = subprocess.run(
        [sys.executable, "-m", "runner.supervisor.detached"],
        input=msgspec.json.encode(plan),
        capture_output=True,
        env=child_environment(),
        start_new_session=True,
    )
    if not starter.stdout:
        cause = starter.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"The run could not be started: {cause}")
    return runs_folder() / starter.stdout.decode().strip()


def _hand_back_id(event: Event, state: RunState) -> None:
    if isinstance(event, RunQueued):
        print(event.id, flush=True)
        # Letting go of the pipes is what lets `start_detached` return.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere, stream.fileno())


if __name__ == "__main__":
    plan = msgspec.json.decode(sys.stdin.buffer.read(), type=Plan)
    if os.fork() == 0:
        supervise(plan, _hand_back_id)
