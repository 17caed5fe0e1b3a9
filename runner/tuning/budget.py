"""The time that a search has, and the runs that it spends it on."""

from collections.abc import Callable
from typing import Literal

from runner.preflight.plan import Plan
from runner.tuning.trial import Measured

Stage = Literal["screen", "full", "calibration", "held back"]
# Runs a plan under a name, and stops it at a deadline. Without a deadline it gives only a stored run.
Measure = Callable[[Plan, str, Stage, float | None], Measured | None]


class Stopped(Exception):
    """By the user, or by other work on the machine."""


class Budget:
    def __init__(self, seconds: float, measure: Measure, clock: Callable[[], float]) -> None:
        self._measure, self._clock = measure, clock
        self.began_at = clock()
        self.end = self.began_at + seconds

    @property
    def seconds_left(self) -> float:
        return max(self.end - self._clock(), 0)

    def allows(self, cost_s: float, deadline: float) -> bool:
        return self._clock() + cost_s < deadline

    def measure(self, plan: Plan, name: str, stage: Stage, cost_s: float, deadline: float) -> Measured | None:
        """What would not end in time is only looked for among the stored runs."""
        return self._measure(plan, name, stage, deadline if self.allows(cost_s, deadline) else None)

    def stop_if_disturbed(self, measured: Measured, deadline: float) -> None:
        if measured.result.had_neighbour or (measured.result.status == "cancelled" and self._clock() < deadline):
            raise Stopped
