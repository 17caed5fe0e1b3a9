"""Looks for the fewest steps that meet the limit: forecast, under a calibrated plan, or simply left out."""

from collections.abc import Callable
from pathlib import Path

from runner.events import STEP_PLAN_FILE
from runner.preflight.plan import Plan, steps_per_repeat
from runner.results.store.result import Result
from runner.tuning.holding_back import keep
from runner.tuning.options import CALIBRATED, FEWER_STEPS, FORECAST
from runner.tuning.space import Candidate, Space
from runner.tuning.trial import Trial
from vidbench.errors import Refusal
from vidbench.settings.plan_file import encode_plan, read_plan

_FEWEST = 2
# Each takes as long as several runs.
_MOST_CALIBRATIONS = 3


class Skipping:
    """On top of `base`. The callables give None or False once the budget is spent."""

    def __init__(
        self,
        space: Space,
        base: Candidate,
        try_in_full: Callable[[Candidate], Trial | None],
        calibrate: Callable[[Plan, str], Result | None],
        prove: Callable[[Trial], bool],
    ) -> None:
        self._prove = prove
        self._space, self._base, self._try_in_full, self._calibrate = space, base, try_in_full, calibrate
        self._steps = steps_per_repeat(base.plan.actual, base.plan.model)
        self._tried: dict[tuple[str, int], Trial | None] = {}

    def search(self) -> None:
        ways, fewest = self._space.ways_to_skip, self._steps
        if FORECAST in ways:
            fewest = self._fewest(FORECAST, self._steps)
        # It matters only if it needs no more steps than a forecast does.
        if FEWER_STEPS in ways and self._meets(FEWER_STEPS, start := min(fewest, self._steps - 1)):
            fewest = min(fewest, self._fewest(FEWER_STEPS, start))
        for count in range(fewest - 1, fewest - 1 - _MOST_CALIBRATIONS, -1) if CALIBRATED in ways else ():
            if not self._holds(CALIBRATED, count):
                break

    def _fewest(self, way: str, enough: int) -> int:
        too_few = _FEWEST - 1
        while enough - too_few > 1:
            middle = (enough + too_few) // 2
            too_few, enough = (too_few, middle) if self._meets(way, middle) else (middle, enough)
        # One more step may be enough for the videos that were held back.
        return next((count for count in range(enough, self._steps) if self._holds(way, count)), self._steps)

    def _holds(self, way: str, count: int) -> bool:
        """On the videos held back too. Without that, calibrations would be spent on too few steps."""
        trial = self._tried[way, count] if self._meets(way, count) else None
        return trial is not None and self._prove(trial) and not trial.shortfall(self._space.goal)

    def _meets(self, way: str, count: int) -> bool:
        if (way, count) not in self._tried and _FEWEST <= count < self._steps:
            try:
                value = self._plan_file(count) if way == CALIBRATED else count
                candidate = self._space.skipping(self._base, way, value, count) if value else None
            except Refusal:
                candidate = None
            self._tried[way, count] = self._try_in_full(candidate) if candidate else None
        trial = self._tried.get((way, count))
        return trial is not None and not trial.shortfall(self._space.goal)

    def _plan_file(self, count: int) -> str:
        run = self._calibrate(self._space.calibration(self._base, count), f"a plan of {count} steps")
        if run is None or run.status != "ok":
            return ""
        return str(keep("plan", encode_plan(read_plan(Path(run.folder, STEP_PLAN_FILE)))))
