"""Watches the processes of a started run on one node, until it has ended one way or another."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil
from msgspec.structs import replace

from runner import events
from runner.events import Event, Status
from runner.faults import Fault, fault_in
from runner.preflight.plan import Job
from runner.results.store.state import RunState
from runner.supervisor import hangs
from runner.supervisor.listener import Disconnected, Listener
from runner.supervisor.processes import describe_exit, exit_status, has_exited, kill_run
from runner.supervisor.run_log import RunLog
from runner.supervisor.sensors import Sensors

POLL_S = 0.1
_ROLL_CALL_S = 1
# For the other ranks' last steps, and for a first cause that is a moment behind its effects.
_SETTLE_S = 0.3


@dataclass(frozen=True)
class Launch:
    job: Job
    torchrun: subprocess.Popen[bytes]
    listener: Listener
    log: RunLog


@dataclass(frozen=True)
class Recorder:
    state: RunState
    record: Callable[[Event], None]
    cancelled: Callable[[], bool]


class Monitor:
    # How long a rank's loss of a peer waits for that peer's own story.
    first_cause_s: float = 2
    launcher = "torchrun"

    def __init__(self, launch: Launch, recorder: Recorder) -> None:
        self.launch, self.recorder = launch, recorder
        self.plan, self.state = launch.job.plan, recorder.state
        self.last_word_at = time.monotonic()
        self._torchrun = psutil.Process(launch.torchrun.pid)
        self._ranks: dict[int, psutil.Process] = {}
        self._failed_ranks: set[int | None] = set()
        self._sensors = Sensors(self.plan.nodes.rank)
        self._roll_call_at = 0.0

    def follow(self) -> Status:
        try:
            while (status := self.outcome()) is None:
                self.poll()
                self.check_silence()
            self.conclude(status)
            return status
        finally:
            kill_run(self.launch.job.scratch, [self._torchrun, *self._ranks.values()])
            self.launch.torchrun.poll()

    def outcome(self) -> Status | None:
        if self.state.first_failure:
            self.poll_until(lambda: False, _SETTLE_S)
            self.poll_until(lambda: self.state.knows_first_cause, self.first_cause_s)
            return "failed"
        if self.recorder.cancelled():
            self._take_events(0)
            return "cancelled"
        if sum(rank.finished for rank in self.state.ranks.values()) < self.plan.actual.processes:
            return None
        if (check := self.state.check) and check.verdict == "failed":
            self.report(events.Failed(rank=0, phase="check", message=check.reason, kind=_fault_of_check(check)))
            return "failed"
        return "ok"

    def conclude(self, status: Status) -> None:
        """Comes before the processes are ended."""

    def report(self, event: Event) -> None:
        self.recorder.record(event)

    def poll(self) -> None:
        # Noted before the events are read, among which may be a last word.
        torchrun_status, dead = self.launch.torchrun.poll(), self._dead_workers()
        self._take_events(POLL_S)
        ranks = {process: rank for rank, process in self._ranks.items()}
        for process in dead:
            self._note_end(ranks.get(process), process)
        if torchrun_status is not None:
            self._note_end(None, self._torchrun)
        for sample in self._sensors.read(self.own_pids):
            self.report(sample)

    def own_pids(self) -> list[int]:
        return [process.pid for process in self._ranks.values()]

    def poll_until(self, condition: Callable[[], bool], patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while not condition() and time.monotonic() < deadline:
            self.poll()

    def check_silence(self) -> None:
        limit_s, phase = self.plan.actual.timeout, self.state.lead.phase
        # A library that loads slowly shows only in its progress bar.
        heard_at = max(self.last_word_at, self.launch.log.written_at if phase == "load" else 0)
        if not self.state.ranks or any(rank.phase == "start" for rank in self.state.ranks.values()):
            limit_s = max(limit_s, events.LEAST_START_S)
        if time.monotonic() - heard_at > limit_s and not self.state.first_failure:
            self.report_hang(limit_s)

    def report_hang(self, limit_s: float) -> None:
        wanted = events.StacksWanted()
        self.report(wanted)
        self.gather_stacks()
        self.report(replace(hangs.blame(self.state, limit_s), at=wanted.at))

    def gather_stacks(self) -> None:
        running = {rank: process for rank, process in self._ranks.items() if not self.state.ranks[rank].finished}
        for found in hangs.collect_stacks(self.launch.job, running, self.launch.listener.ask_for_device_states):
            self.launch.log.write(f"Rank {found.rank}, innermost call first:\n{found.stack}\n".encode())
            self.report(found)

    def _take_events(self, timeout_s: float) -> None:
        received, deadline = self.launch.listener.receive(timeout_s), time.monotonic() + 1
        while received:
            for event in received:
                self._take(event)
            received = self.launch.listener.receive(0) if time.monotonic() < deadline else []

    def _take(self, event: Event | Disconnected) -> None:
        if isinstance(event, Disconnected):
            self._note_end(event.rank, self._ranks.get(event.rank), event.problem)
            return
        self.last_word_at = time.monotonic()
        if isinstance(event, events.RankStarted):
            with suppress(psutil.NoSuchProcess):
                self._ranks[event.rank] = psutil.Process(event.pid)
        elif isinstance(event, events.DeviceOpened):
            self._sensors.add(event)
        elif isinstance(event, events.Failed):
            self._failed_ranks.add(event.rank)
        self.report(event)

    def _dead_workers(self) -> list[psutil.Process]:
        """A worker may die before it connects, or leave its socket open in a child."""
        if time.monotonic() < self._roll_call_at:
            return []
        self._roll_call_at, workers = time.monotonic() + _ROLL_CALL_S, list(self._ranks.values())
        if len(workers) < len(self.plan.local_ranks):
            with suppress(psutil.Error):
                workers = self._torchrun.children()
        # The helpers that torchrun runs as it starts end with 0.
        return [one for one in workers if has_exited(one) and (one in self._ranks.values() or exit_status(one))]

    def _note_end(self, rank: int | None, process: psutil.Process | None, problem: str = "") -> None:
        has_finished = rank is not None and self.state.ranks[rank].finished
        if has_finished or rank in self._failed_ranks or self.recorder.cancelled():
            return
        noticed_at, kind = time.time(), Fault.OTHER
        with suppress(subprocess.TimeoutExpired):
            self.launch.torchrun.wait(0 if self._failed_ranks else POLL_S)  # If it was killed, its ranks die with it.
        if (status := self.launch.torchrun.returncode) is not None:
            self._failed_ranks.update(self.plan.local_ranks)
            rank, problem = None, f"{self.launcher} {describe_exit(status)}. {self.launch.log.last_error}"
        elif not problem:
            how = describe_exit(exit_status(process) if process else 0)
            problem, kind = f"The process ended without a word: it {how}.", Fault.SILENT_END
            if rank is None:
                problem = f"A worker {how} as it started. {self.launch.log.last_error}"
        self._failed_ranks.add(rank)
        phase = (self.state.lead if rank is None else self.state.ranks[rank]).phase
        self.report(events.Failed(rank, phase, problem.strip(), kind=fault_in(problem, phase, kind), at=noticed_at))


def _fault_of_check(check: events.Checked) -> Fault:
    missed = {measure.name for measure in check.measures if measure.error is None or measure.error > measure.limit}
    return Fault.WRONG_DECODE if missed == {"decode"} else Fault.WRONG_OUTPUT
