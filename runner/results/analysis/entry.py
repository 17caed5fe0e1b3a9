"""One configuration in a comparison: a single run, or its rounds in fresh processes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean

from msgspec import structs

from runner.results.store.result import Result

_WORST_FIRST = ("failed", "unchecked", "lossy", "passed")
# The parts of a result's environment that say which code it ran, and how.
_CODE = ("files", "sources", "versions", "variables")
# A job or a rerun may get other cards, which a comparison names by itself.
_CHOICE_OF_CARDS = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Entry:
    """`outdated` are earlier rounds of other code, and `cut_short` those that did not reach their end."""

    runs: list[Result]
    outdated: list[Result] = field(default_factory=list)
    cut_short: list[Result] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return any("failed" in (run.status, run.check.verdict) for run in self.runs)

    @property
    def lead(self) -> Result:
        """The run that speaks for all: one that went wrong, if any did."""
        return min(self.runs, key=lambda run: (run.status == "ok", _WORST_FIRST.index(run.check.verdict)))

    @property
    def had_neighbour(self) -> bool:
        return any(run.had_neighbour for run in self.runs)

    def timed_steps(self) -> list[float]:
        """In ms, with all rounds and repeats end to end."""
        return [ms for run in self.runs for repeat in run.step_ms for ms in repeat]

    def has_other_cards_than(self, other: "Entry") -> bool:
        """More cards, or fewer, are not other ones."""
        ours, theirs = ({uuid for run in one.runs for uuid in run.gpu_uuids.values()} for one in (self, other))
        return bool(ours - theirs and theirs - ours)

    @property
    def device_peak_bytes(self) -> int | None:
        return max(run.device_peak_bytes or 0 for run in self.runs) or None

    def at_price(self, gpu_hour_price: float) -> "Entry":
        priced = [structs.replace(run, settings=run.settings | {"gpu_hour_price": gpu_hour_price}) for run in self.runs]
        return replace(self, runs=priced)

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
    return [_as_entry(list(rounds.values())) for rounds in seats.values()]


def _as_entry(rounds: list[Result]) -> Entry:
    """The mean of rounds with different code would be a time that no code has."""
    ended = [run for run in rounds if run.status in ("ok", "failed")] or rounds[:1]
    newest = max(ended, key=lambda run: run.created_at)
    outdated = [run for run in ended if changed_code(run, newest)]
    return Entry([run for run in ended if run not in outdated], outdated, [run for run in rounds if run not in ended])


def changed_code(before: Result, after: Result) -> list[str]:
    """The files, libraries and variables that differ. A run that never started has no environment to tell by."""
    if not (before.environment and after.environment):
        return []
    sides = [(before.environment.get(part, {}), after.environment.get(part, {})) for part in _CODE]
    changed = {name for ours, theirs in sides for name in ours | theirs if ours.get(name) != theirs.get(name)}
    return sorted(changed - {_CHOICE_OF_CARDS})
