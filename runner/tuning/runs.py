"""Starts the runs of one search as a group, stops each at its deadline, and reuses stored ones when resuming."""

import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.events import Event, RunStarted
from runner.preflight.plan import Plan, Seat
from runner.results.store.journal import JournalReader
from runner.results.store.result import Result
from runner.results.store.state import RunState
from runner.supervisor.queue import request_cancel
from runner.supervisor.resume import attempts_at, is_finished
from runner.supervisor.run import Observer
from runner.tuning.budget import Stage
from runner.tuning.live import publish_start
from runner.tuning.trial import Measured

# Not under the preset's own name, which would then find a candidate and take it for the baseline.
FILED_UNDER = "tune"
_STAGE_NAMES = {"screen": ", screening", "full": "", "calibration": ", calibration", "held back": ", held back"}


class TuningRuns:
    """`history` holds the runs that may be reused."""

    def __init__(
        self, run: Callable[[Plan, Observer], Result], history: Sequence[Result], as_jobs: bool = False
    ) -> None:
        self._run, self._history, self._as_jobs = run, history, as_jobs
        self._group = secrets.token_hex(4)
        self.started = self.reused = 0
        self._waited_s = 0.0

    def clock(self) -> float:
        """It stands still while a run waits for its devices."""
        return time.monotonic() - self._waited_s

    def stored_only(self, plan: Plan, name: str, stage: Stage, deadline: float | None) -> Measured | None:
        return self.measure(plan, name, stage, None)

    def measure(self, plan: Plan, name: str, stage: Stage, deadline: float | None) -> Measured | None:
        variant = f"{plan.preset}: {name}{_STAGE_NAMES[stage]}"
        plan = replace(plan, preset=FILED_UNDER, seat=Seat(self._group, self.started, variant=variant))
        # These follow from the time that was left, and from what had been checked.
        attempts = attempts_at(plan, self._history, ["repeats", "check"], self._as_jobs)
        if stored := next(filter(is_finished, attempts), None):
            self.reused += 1
            return _with_wall_time(stored)
        if deadline is None:
            return None
        self.started += 1
        return _with_wall_time(self._run(plan, self._stopping_at(deadline)))

    def _stopping_at(self, deadline: float) -> Observer:
        """A running supervisor has an event at least every second."""
        has_asked = False

        def watch(event: Event, state: RunState) -> None:
            nonlocal has_asked
            assert state.queued is not None
            if isinstance(event, RunStarted):
                self._waited_s += event.at - state.queued.at
                publish_start(event.at)
            if not has_asked and state.status == "running" and self.clock() >= deadline:
                has_asked = True
                request_cancel(state.queued.id)

        return watch


def _with_wall_time(result: Result) -> Measured:
    try:
        reader = JournalReader(Path(result.folder))
        reader.catch_up()
    except (OSError, ValueError):
        return Measured(result, sum(phase.seconds for phase in result.phases if phase.rank == 0))
    ended_at = reader.state.last_event_at or 0
    return Measured(result, ended_at - (reader.state.started_at or ended_at))
