"""Makes sure of a search's leader: on the videos held back, and against a rival that may be faster."""

import math

from runner.results.analysis.fidelity import fidelity
from runner.results.analysis.figures import computed_steps
from runner.results.analysis.recommendation import is_clearly_faster
from runner.tuning.budget import Budget
from runner.tuning.standings import GAIN, Standings
from runner.tuning.trial import Trial

# The reference and two candidates, on the videos held back.
_PROOFS_RESERVED = 3
_ROUNDS_FOR_A_TIE = 4


class Proving:
    def __init__(self, standings: Standings, budget: Budget) -> None:
        self._standings, self._space, self._budget = standings, standings.space, budget

    @property
    def deadline(self) -> float:
        """Of any other run, so that there is time left for the proofs."""
        reference = self._standings.reference
        if not (self._space.split and reference and reference.is_confirmed and reference.total_s < math.inf):
            return self._budget.end
        return self._budget.end - (_PROOFS_RESERVED - 2 * bool(reference.proof)) * self._cost_s(reference)

    def prove_the_leader(self) -> None:
        """One that misses the limit on the videos held back is out, and the next takes its place."""
        while (leader := self._standings.leader) and not self._standings.is_proven(leader):
            if not self.prove(leader):
                leader.passed_over = "could not be tried on the videos held back within the budget"
                return

    def settle_a_tie(self) -> None:
        """One slow process can hide that a candidate is faster than the leader, so both run again."""
        for _ in range(_ROUNDS_FOR_A_TIE):
            if (leader := self._standings.leader) is None:
                return
            rivals = [
                one for one in self._standings.fit_trials() if one.is_confirmed and self._may_be_faster(one, leader)
            ]
            if not (rivals and self._run_again(min(rivals, key=self._standings.score)) and self._run_again(leader)):
                return

    def _may_be_faster(self, trial: Trial, leader: Trial) -> bool:
        score, as_contender = self._standings.score, self._standings.as_contender
        if is_clearly_faster(as_contender(leader), as_contender(trial)):
            return False
        ours, theirs = computed_steps(trial.latest), computed_steps(leader.latest)
        return bool(ours and theirs and ours < theirs) or score(trial) < (1 - GAIN) * score(leader)

    def _run_again(self, trial: Trial) -> bool:
        assert trial.full
        end = self.deadline
        plan = self._space.plan(trial.candidate.changes | {"repeats": trial.latest.asked.repeats})
        name = f"{trial.candidate.name}, round {len(trial.rounds) + 2}"
        if (measured := self._budget.measure(plan, name, "full", trial.full.wall_s, end)) is None:
            return False
        self._budget.stop_if_disturbed(measured, end)
        if measured.result.status == "cancelled":
            return False
        if self._space.goal.shortfall(measured.result):
            trial.full = measured  # What goes wrong once must not be shipped.
        else:
            trial.rounds.append(measured.result)
        return True

    def prove(self, trial: Trial) -> bool:
        """Whether there was time to."""
        reference = self._standings.reference
        if not (reference and self._make_held_back(reference) and self._make_held_back(trial)):
            return False
        assert reference.proof and trial.proof
        trial.held_back_psnr_db = fidelity(reference.proof.result, trial.proof.result).worst()
        return True

    def _make_held_back(self, trial: Trial) -> bool:
        if trial.proof is None:
            plan, end = self._space.held_back_plan(trial.candidate), self._budget.end
            if measured := self._budget.measure(plan, trial.candidate.name, "held back", self._cost_s(trial), end):
                self._budget.stop_if_disturbed(measured, end)
            trial.proof = measured if measured and measured.result.status != "cancelled" else None
            if trial.proof and trial is self._standings.reference:
                trial.held_back_psnr_db = math.inf
        return trial.proof is not None

    def _cost_s(self, trial: Trial) -> float:
        """It has no check."""
        assert trial.full and self._space.split
        run = trial.full.result
        start_s = trial.full.wall_s - (run.check_s or 0) - sum(run.repeat_s["total"])
        return start_s + len(self._space.split.held_back) * trial.total_s
