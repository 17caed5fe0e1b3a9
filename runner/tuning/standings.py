"""What a search has tried, and which candidate is ahead."""

from collections.abc import Iterable

from runner.results.analysis.recommendation import Contender, Quality, choose, is_exact
from runner.tuning.space import Candidate, Space
from runner.tuning.trial import Trial

# A change must gain this to be built upon, or noise would steer the search.
GAIN = 0.01


class Standings:
    def __init__(self, space: Space) -> None:
        self.space, self.goal = space, space.goal
        self.trials: list[Trial] = []
        self.untried: list[Candidate] = []
        self.reference: Trial | None = None

    @property
    def winner(self) -> Trial | None:
        """Under a limit on quality, it has met that on the videos held back too."""
        if (leader := self.leader) and self.is_proven(leader):
            return leader
        return self._choice_among(filter(self.is_proven, self.fit_trials()))

    @property
    def leader(self) -> Trial | None:
        return self._choice_among(self.fit_trials())

    def is_proven(self, trial: Trial) -> bool:
        return self.goal.min_psnr_db is None or trial is self.reference or trial.held_back_psnr_db is not None

    def _choice_among(self, trials: Iterable[Trial]) -> Trial | None:
        confirmed = [trial for trial in trials if trial.is_confirmed]
        contenders = list(map(self.as_contender, confirmed))
        chosen = choose(contenders)
        return next((trial for trial, one in zip(confirmed, contenders, strict=True) if one is chosen), None)

    def as_contender(self, trial: Trial) -> Contender:
        run, start = trial.latest, self.trials[0]
        is_lossless = not trial.lossy_options and is_exact(run, beside=start.latest)
        quality = Quality.EXACT if is_lossless or self.goal.min_psnr_db is None else Quality.LOSSY
        return Contender(trial.candidate.name, trial.entry, self.score(trial), quality, trial.psnr_db, trial is start)

    def score(self, trial: Trial) -> float:
        """What the search makes least."""
        return trial.gpu_s if self.goal.for_cost else trial.total_s

    def fit_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.shortfall(self.goal)]
