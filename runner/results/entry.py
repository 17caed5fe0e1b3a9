"""One configuration in a comparison: a single run, or its rounds in fresh processes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

from runner.results.result import Result

_WORST_FIRST = ("failed", "unchecked", "lossy", "passed")


@dataclass(frozen=True)
class Entry:
    runs: list[Result]

    @property
    def lead(self) -> Result:
        """The run that speaks for all: one that went wrong, if any did."""
        return min(self.runs, key=lambda run: (run.status == "ok", _WORST_FIRST.index(run.check.verdict)))

    @property
    def had_neighbour(self) -> bool:
        return any(run.had_neighbour for run in self.runs)

    @property
    def cards(self) -> set[str]:
        return {uuid for run in self.runs for uuid in run.gpu_uuids.values()}

    def has_other_cards_than(self, other: "Entry") -> bool:
        """More cards, or fewer, are not other ones."""
        return bool(self.cards - other.cards and other.cards - self.cards)

    @property
    def device_peak_bytes(self) -> int | None:
        return max(run.device_peak_bytes or 0 for run in self.runs) or None

    def mean(self, value: Callable[[Result], float | None]) -> float | None:
        known = [found for run in self.runs if (found := value(run)) is not None]
        if not known:
            return None
        return known[0] if len(set(known)) == 1 else fmean(known)


def into_entries(results: Iterable[Result]) -> list[Entry]:
    """Joins the rounds of each configuration. Rounds that were cut short are left out if others ran to their end."""
    seats: dict[object, dict[int, Result]] = {}
    for result in results:
        rounds = seats.setdefault((result.group, result.slot) if result.group else result.folder, {})
        # A resumed round takes the place of its earlier attempt.
        rounds[result.round] = max(result, rounds.get(result.round, result), key=lambda run: run.created_at)
    attempts = [list(rounds.values()) for rounds in seats.values()]
    return [Entry([run for run in runs if run.status in ("ok", "failed")] or runs[:1]) for runs in attempts]
