"""The search of `tune`. It starts from what is usually fastest, and then changes one thing at a time."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import median

from runner.preflight.plan import Plan
from runner.results.analysis.fidelity import fidelity
from runner.results.store.result import Result
from runner.tuning import options
from runner.tuning.budget import Budget, Measure
from runner.tuning.proving import Proving
from runner.tuning.skipping import Skipping
from runner.tuning.space import Candidate, Space
from runner.tuning.standings import GAIN, Standings
from runner.tuning.trial import Trial
from vidbench.errors import Refusal
from vidbench.techniques import changes_decoder

Change = tuple[str | None, set[str], set[str]]

FINALISTS = 3
# No screening is so far off that a candidate this much slower could win.
_HOPELESS = 1.5
# A check takes about as long as the first screening's timed pass, and this many decodes if it has a decoder to compare.
_DECODES_A_CHECK = 3
_LARGEST_BATCH = 8
_RUNS_A_WAY = 3
# A calibration takes about as long as this many runs in full.
_RUNS_A_CALIBRATION = 4


class Search(Standings):
    def __init__(self, space: Space, measure: Measure, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(space)
        self.budget = Budget(self.goal.budget_s, measure, clock)
        self._proving = Proving(self, self.budget)

    def run(self) -> None:
        start = self.space.start
        if first := self._screen(start):
            self.reference = first if first.latest.status == "ok" else self._screen_until_it_fits(start)
        self._try((None, {*options.FAST, *options.QUANTISED}, set()), start)
        self._try((None, set(options.FAST), set(options.LOSSY)))
        for change in self._changes():
            self._try(change)
        self._confirm_finalists()
        self._try_skipping()
        for cache in filter(options.CACHES.__contains__, self.space.options):
            self._try_cache(cache)
        self._try_sparse_with_a_cache()
        self._proving.prove_the_leader()
        if self.goal.min_psnr_db is not None:
            self._proving.settle_a_tie()
            self._proving.prove_the_leader()
        # A batch has other noise than the reference, and so no PSNR.
        if self.goal.for_cost and self.goal.min_psnr_db is None and (winner := self.winner):
            self._try_batches(winner)

    def runs_left(self) -> int:
        """For a search that measures nothing new: about how many runs one with an ample budget would start."""
        self.run()
        unconfirmed = sum(bool(trial.passed_over) for trial in self.trials) if not self.untried else FINALISTS
        lossy = sum(name in options.CACHES for name in self.space.options) + _RUNS_A_WAY * len(self.space.ways_to_skip)
        finalists = min(unconfirmed, FINALISTS, len(self.untried) + len(self.trials))
        return len(self.untried) + finalists + (lossy if self.winner is None else 0)

    def _changes(self) -> Iterator[Change]:
        """Each is a layout or None, options to add, and options to drop. The likeliest to gain come first."""
        usable, kernels = set(self.space.options), {*options.KERNELS, "fp8_attention"}
        yield from ((layout, set(), set()) for layout in self.space.layouts)
        if (best := self._best()) and "vae_tiling" in best.candidate.options:
            yield None, {"model_offload"}, {"vae_tiling"}
        yield None, set(), {"fp8_attention"}
        yield from ((None, {name}, kernels) for name in options.KERNELS if name in usable)
        yield from ((None, {name}, set()) for name in options.EXTRAS if name in usable)
        # If the parts failed together, the best so far has none of them.
        for name in filter(usable.__contains__, [*options.FAST, "fp8"]):
            best = self._best()
            yield (None, set(), {name}) if best and name in best.candidate.options else (None, {name}, set())
        yield None, set(options.AUTOTUNE), set()

    def _try(self, change: Change, origin: Candidate | None = None) -> None:
        best = self._best()
        origin = origin or (best.candidate if best else self.space.start)
        layout, added, dropped = change
        chosen = (origin.wanted - dropped) | (added & set(self.space.options))
        candidate = self.space.candidate(layout or origin.layout, chosen)
        if self.space.cannot_fit(candidate.plan):
            candidate = self.space.candidate(candidate.layout, {*chosen, "encoders_offload"})
        self._screen_until_it_fits(candidate)

    def _screen_until_it_fits(self, candidate: Candidate) -> Trial | None:
        while (trial := self._screen(candidate)) and (phase := trial.phase_short_of_memory(self.goal)):
            savers = options.FOR_DECODING if phase == "decode" else options.FOR_DENOISING
            leaner = (
                self.space.candidate(candidate.layout, {*candidate.wanted, name})
                for name in savers
                if self.space.may_add(name)
            )
            known = candidate.options
            if (found := next((one for one in leaner if one.options - known), None)) is None:
                break
            candidate = found
        return trial

    def _screen(self, candidate: Candidate) -> Trial | None:
        if known := next((one for one in self.trials if one.candidate.plan.actual == candidate.plan.actual), None):
            return known
        deadline, check = self.budget.end - self._reserve_s(), self._is_unproven(candidate)
        plan = self.space.screening_plan(candidate, check)
        measured = self.budget.measure(plan, candidate.name, "screen", self._screening_cost_s(check), deadline)
        if measured is None:
            if all(one.plan.actual != candidate.plan.actual for one in self.untried):
                self.untried.append(candidate)
            return None
        self.trials.append(trial := Trial(candidate, screen=measured))
        if not measured.result.asked.check:
            decode_s = (measured.result.decode_s or 0) * changes_decoder(candidate.plan.actual)
            trial.missing_check_s = (
                (self.trials[0].screen or measured).result.total_s or 0
            ) + _DECODES_A_CHECK * decode_s
        if candidate.plan.actual.check and math.isfinite(stock_s := self.trials[0].total_s) and len(self.trials) > 1:
            trial.missing_audit_s = stock_s / 2  # One of each step's two passes.
        self.budget.stop_if_disturbed(measured, deadline)
        return trial

    def _is_unproven(self, candidate: Candidate) -> bool:
        """The check is a third of a screening, so it runs only on something new that could make the output wrong."""
        sound = [one.candidate for one in self.trials if one.latest.check.verdict in ("passed", "lossy")]
        proven = {*options.MEMORY_SAVERS, *(name for one in sound for name in (one.layout, *one.options))}
        if self.space.starts_from_stock:
            proven.add(self.space.start.layout)
        return not {candidate.layout, *candidate.options} <= proven

    def _screening_cost_s(self, check: bool) -> float:
        costs = [
            one.screen.wall_s + (one.missing_check_s if check else -(one.screen.result.check_s or 0))
            for one in self.trials
            if one.screen and one.screen.result.status == "ok"
        ]
        return median(costs or [0])

    def _confirm_finalists(self) -> None:
        if self.goal.min_psnr_db is not None and self.reference and self.reference.latest.status == "ok":
            self._confirm(self.reference, self.reference.cost_in_full_s, repeats=1)
        repeats = self._affordable_repeats()
        while finalists := self._finalists():
            trial = finalists[0]
            self._confirm(trial, trial.cost_in_full_s, repeats)
            if trial.psnr_db is not None and trial.shortfall(self.goal):
                self._step_back_from(trial)

    def _step_back_from(self, miss: Trial) -> None:
        """What has all the lossy options of one that missed its PSNR would miss it too."""
        if lossiest := next((name for name in options.LOSSY if name in miss.lossy_options), None):
            for trial in self.trials:
                if not trial.full and trial.lossy_options >= miss.lossy_options:
                    trial.passed_over = f"has the lossy options of {miss.candidate.name}, which misses the PSNR limit"
            self._try((None, set(), {lossiest}), miss.candidate)

    def _best_with_all_steps(self) -> Trial | None:
        return min((one for one in self.fit_trials() if one.is_confirmed and one.screen), key=self.score, default=None)

    def _try_skipping(self) -> None:
        if not (best := self._best_with_all_steps()):
            return

        def calibrate(plan: Plan, name: str) -> Result | None:
            cost_s, end = (_RUNS_A_CALIBRATION + 1) * best.cost_in_full_s(1), self._proving.deadline
            if measured := self.budget.measure(plan, name, "calibration", cost_s, end):
                self.budget.stop_if_disturbed(measured, end)
            return measured.result if measured else None

        try_in_full = partial(self._try_in_full, like=best)
        Skipping(self.space, best.candidate, try_in_full, calibrate, self._proving.prove).search()

    def _try_cache(self, cache: str) -> None:
        if best := self._best_with_all_steps():
            candidate = self.space.candidate(best.candidate.layout, {*best.candidate.wanted, cache})
            if cache in candidate.options and (first := self._try_in_full(candidate, best)):
                self._try_other_strengths(cache, first, best)

    def _try_sparse_with_a_cache(self) -> None:
        """The fastest of each that met the limit alone. Their errors add up, so they may miss it together."""
        fit = sorted((one for one in self.fit_trials() if not one.screen), key=self.score)
        sparse = next((one.candidate for one in fit if "sparse" in one.candidate.options), None)
        cached = next((one for one in fit if "sparse" not in one.candidate.options), None)
        if sparse and cached and (like := self._best_with_all_steps()):
            try:
                joined = self.space.joined(cached.candidate, sparse)
            except Refusal:  # As where no computed step would be sparse.
                return
            self._try_in_full(joined, like)

    def _try_batches(self, single: Trial) -> None:
        """For as long as doubling pays."""
        best = single
        while (videos := 2 * best.candidate.plan.actual.batch_size) <= _LARGEST_BATCH:
            candidate = self.space.batched(single.candidate, videos)
            trial = candidate and self._try_in_full(candidate, best)
            if not trial or trial.shortfall(self.goal) or self.score(trial) > (1 - GAIN) * self.score(best):
                return
            best = trial

    def _try_other_strengths(self, option: str, first: Trial, like: Trial) -> None:
        """Until the PSNR crosses its limit."""
        was_met = not first.shortfall(self.goal)
        for values in (options.BOLDER if was_met else options.MILDER)[option] if first.psnr_db is not None else ():
            candidate = self.space.varied(first.candidate, values)
            trial = self._try_in_full(candidate, like) if candidate.changes != first.candidate.changes else None
            if trial is None or was_met == bool(trial.shortfall(self.goal)):
                return

    def _try_in_full(self, candidate: Candidate, like: Trial) -> Trial | None:
        self._confirm(trial := Trial(candidate), like.cost_in_full_s, repeats=1)
        if not trial.full:
            self.untried.append(candidate)
            return None
        self.trials.append(trial)
        return trial

    def _confirm(self, trial: Trial, cost_s: Callable[[int], float], repeats: int) -> None:
        end = self._proving.deadline
        repeats = next((count for count in range(repeats, 1, -1) if self.budget.allows(cost_s(count), end)), 1)
        plan = self.space.plan(trial.candidate.changes | {"repeats": repeats})
        trial.full = self.budget.measure(plan, trial.candidate.name, "full", cost_s(repeats), end)
        if not trial.is_confirmed:
            trial.passed_over = "could not be confirmed within the budget"
        elif trial.full and self.goal.min_psnr_db is not None and self.reference and self.reference.is_confirmed:
            is_reference = trial is self.reference
            trial.psnr_db = math.inf if is_reference else fidelity(self.reference.latest, trial.full.result).worst()
        if trial.full:
            self.budget.stop_if_disturbed(trial.full, end)

    def _best(self) -> Trial | None:
        best = None
        for trial in self.fit_trials():
            if best is None or self.score(trial) < (1 - GAIN) * self.score(best):
                best = trial
        return best

    def _finalists(self) -> list[Trial]:
        """Those that are still to be run in full, the fastest first."""
        standing = sorted((one for one in self.fit_trials() if not one.passed_over), key=self.score)
        few = [one for one in standing[:FINALISTS] if self.score(one) < _HOPELESS * self.score(standing[0])]
        left = [one for one in few if not one.full]
        # What breaks only in a whole run is likely to break in its near relatives too, and time may be short.
        has_broken = any(one.is_confirmed and self.goal.shortfall(one.latest) for one in self.trials)
        return sorted(left, key=lambda one: len(one.lossy_options)) if has_broken and not self.leader else left

    def _reserve_s(self) -> float:
        """Time to confirm the best and any one other, and to make the reference for PSNR."""
        finalists = self._finalists()
        needed = finalists[:1] + finalists[1:][-1:]
        reference = self.reference if self.goal.min_psnr_db is not None else None
        if reference and reference.total_s < math.inf and not reference.full and reference not in needed:
            needed.append(reference)
        return _cost_s(needed, repeats=1)

    def _affordable_repeats(self) -> int:
        wanted, finalists = self.space.start.plan.actual.repeats, self._finalists()
        left_s = self.budget.seconds_left
        return next((count for count in range(wanted, 1, -1) if _cost_s(finalists, count) < left_s), 1)


def _cost_s(trials: Iterable[Trial], repeats: int) -> float:
    return sum(trial.cost_in_full_s(repeats) for trial in trials)
