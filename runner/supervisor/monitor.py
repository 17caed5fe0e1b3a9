"""Watches the processes of a started run until it has ended, one way or another."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from runner import events
from runner.events import Event, Status
from runner.results.state import RunState
from runner.results.store import LOG
from runner.supervisor import nvml
from runner.supervisor.host import HostSensor
from runner.supervisor.launch import kill_trees
from runner.supervisor.listener import Disconnected, Listener

POLL_S = 0.1
_GPU_SAMPLE_S = 0.25
_HOST_SAMPLE_S = 1
_EXIT_GRACE_S = 10


class Monitor:
    def __init__(
        self,
        torchrun: subprocess.Popen[bytes],
        listener: Listener,
        state: RunState,
        record: Callable[[Event], None],
        folder: Path,
    ) -> None:
        self._torchrun, self._listener, self._state, self._record = torchrun, listener, state, record
        self._folder = folder
        self._processes = [psutil.Process(torchrun.pid)]
        self._cards: dict[int, Any] = {}
        self._ranks_on: Counter[int] = Counter()
        self._next_sample = 0.0
        self._host, self._next_host_sample = HostSensor(), time.monotonic() + _HOST_SAMPLE_S

    def follow(self, world_size: int, cancelled: Callable[[], bool]) -> Status:
        try:
            while not cancelled():
                exit_status = self._torchrun.poll()
                self._take_events(POLL_S)
                if self._state.first_failure:
                    self._take_events(POLL_S)  # The true first cause may be a moment behind.
                    return "failed"
                if sum(rank.finished for rank in self._state.ranks.values()) == world_size:
                    with suppress(subprocess.TimeoutExpired):
                        self._torchrun.wait(_EXIT_GRACE_S)
                    return "ok"
                if exit_status is not None:
                    message = f"torchrun ended with status {exit_status}. {self._folder / LOG} has its output."
                    self._record(events.Failed(rank=None, phase=self._state.lead.phase, message=message))
                    return "failed"
                self._sample_gpus()
                self._sample_host()
            self._take_events(0)
            return "cancelled"
        finally:
            kill_trees(self._processes)
            self._torchrun.poll()

    def _take_events(self, timeout_s: float) -> None:
        received = self._listener.receive(timeout_s)
        while received:
            for event in received:
                self._take(event)
            received = self._listener.receive(0)

    def _take(self, event: Event | Disconnected) -> None:
        if isinstance(event, Disconnected):
            rank = self._state.ranks[event.rank]
            if not rank.finished:
                message = "The process ended without a word: it crashed, or was killed, as for lack of host memory."
                self._record(events.Failed(rank=event.rank, phase=rank.phase, message=message))
            return
        if isinstance(event, events.RankStarted):
            # Each rank leads its own session, and would outlive a torchrun that was killed.
            with suppress(psutil.NoSuchProcess):
                self._processes.append(psutil.Process(event.pid))
        if isinstance(event, events.DeviceOpened) and (card := nvml.open_card(event.uuid)) is not None:
            self._cards[event.gpu] = card
            self._ranks_on[event.gpu] += 1
        self._record(event)

    def _sample_host(self) -> None:
        if time.monotonic() >= self._next_host_sample:
            self._next_host_sample = time.monotonic() + _HOST_SAMPLE_S
            self._record(self._host.read())

    def _sample_gpus(self) -> None:
        if time.monotonic() >= self._next_sample:
            self._next_sample = time.monotonic() + _GPU_SAMPLE_S
            pids = [process.pid for process in self._processes]
            for gpu, card in self._cards.items():
                self._record(nvml.read_card(gpu, card, pids, self._ranks_on[gpu]))
