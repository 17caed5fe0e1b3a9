"""What to hold a run's distance against: how far the baseline moves from itself."""

from dataclasses import dataclass

from runner.results.analysis.entry import Entry
from runner.results.analysis.fidelity import Fidelity, between
from runner.results.analysis.measures import as_psnr_db
from runner.results.analysis.videos import videos_of
from runner.video_files import OTHER_SEED, ROUNDING

# Twice the error, as in the output check: one draw of rounding is not its limit.
_MARGIN_DB = 6.0
# Frames are stored in whole levels, so nothing can be said of less than half of one.
FINEST_DB = as_psnr_db(0.5**2)


@dataclass(frozen=True)
class Yardsticks:
    rounding: Fidelity
    other_seed: Fidelity

    @property
    def least_psnr_db(self) -> float:
        """Of a worst video that is within rounding."""
        worst = self.rounding.worst()
        assert worst is not None
        return min(worst - _MARGIN_DB, FINEST_DB)


def yardsticks_of(baseline: Entry) -> Yardsticks | None:
    for run in [one for one in baseline.runs if one.asked.yardsticks and one.status == "ok"]:
        own, rounded, reseeded = (videos_of(run, folder) for folder in ("", ROUNDING, OTHER_SEED))
        rounding = between({key: (own[key], rounded[key]) for key in own}, run.facts.num_frames)
        if rounding.psnr_db is not None:
            firsts = {key: (video, reseeded[key]) for key, video in own.items() if not video.request}
            return Yardsticks(rounding, between(firsts, run.facts.num_frames))
    return None
