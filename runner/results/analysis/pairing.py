"""Holds the runs of one label against those of another, preset by preset."""

from dataclasses import dataclass

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.entry import Entry
from runner.results.analysis.gate import Ruling, describe, rule
from runner.results.analysis.labelled import labelled_entries
from runner.results.analysis.limits import Limits
from runner.results.store.folders import History
from vidbench.settings.values import canonical


@dataclass(frozen=True)
class Pair:
    """`comparison` is None if a side has no run."""

    name: str
    comparison: Comparison | None
    rulings: list[Ruling]


@dataclass(frozen=True)
class Pairing:
    labels: tuple[str, str]
    pairs: list[Pair]
    doubts: list[Ruling]

    @property
    def rulings(self) -> list[Ruling]:
        return self.doubts + [ruling for pair in self.pairs for ruling in pair.rulings]

    @property
    def verdicts(self) -> list[str]:
        """What passed is in the table."""
        troubles = [ruling for ruling in self.rulings if ruling.outcome != "passed"]
        return describe(troubles) or ["Gate: passed." if self.rulings else "Every preset succeeded under both labels."]


def pair_up(labels: tuple[str, str], history: History, limits: Limits) -> Pairing:
    before, after = (labelled_entries(label, history.results) for label in labels)
    pairs = [_pair(name, labels, (before.get(name), after.get(name)), limits) for name in before | after]
    # One of these may be a preset's latest.
    doubts = [
        Ruling("failed", f"The run in {folder} has the label {label}, and cannot be read.")
        for folder, label in history.unreadable_labels.items()
        if label in labels
    ]
    if not pairs:
        doubts.append(Ruling("failed", "None of the runs that were last asked for under these labels has started."))
    return Pairing(labels, pairs, doubts)


def _pair(key: str, labels: tuple[str, str], sides: tuple[Entry | None, Entry | None], limits: Limits) -> Pair:
    entries = [entry for entry in sides if entry]
    name = entries[0].lead.name + key.removeprefix(canonical(entries[0].lead.name))
    failures = []
    for label, entry in zip(labels, sides, strict=True):
        if entry is None:
            failures.append(Ruling("failed", f"{name} is missing under {label}."))
        elif (run := entry.lead).status != "ok":
            cause = f": {run.error.message.splitlines()[0]}" if run.error else "."
            failures.append(Ruling("failed", f"{name} did not succeed under {label} ({run.status}, {run.id}){cause}"))
    comparison = Comparison(entries, limits) if len(entries) == 2 else None
    return Pair(name, comparison, failures or (rule(comparison) if comparison else []))
