"""Holds the runs of one label against those of another, preset by preset."""

from dataclasses import dataclass
from datetime import datetime

from runner.results.comparison import Comparison
from runner.results.comparison_report import remarks, reproducing_commands
from runner.results.entry import Entry
from runner.results.gate import Ruling, describe, rule, worst
from runner.results.labels import labelled_entries
from runner.results.limits import Limits
from runner.results.report import Report, Section, Table
from runner.results.speedup import speedup
from runner.results.store import History
from runner.results.text import UNKNOWN, gib, number
from runner.settings.values import canonical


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
    def comparisons(self) -> list[Comparison]:
        return [pair.comparison for pair in self.pairs if pair.comparison]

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


def pairing_report(pairing: Pairing) -> Report:
    before, after = pairing.labels
    comparisons = pairing.comparisons
    header = ["Preset", "Gate", "Total, s", "Speed-up", "In denoising", "Peak, GiB", "Check", "Ran", "Labels"]
    rows = [
        [pair.name, worst(pair.rulings) if pair.rulings else "", *_figures(pair.comparison)] for pair in pairing.pairs
    ]
    differences = dict.fromkeys(tuple(row) for one in comparisons for row in one.differences().rows)
    sections = [
        Section("", Table(header, rows).without_empty_columns()),
        Section("Within the limits", points=[one.message for one in pairing.rulings if one.outcome == "passed"]),
        Section("What differs", Table(["", before, after], list(map(list, differences)))),
        Section("Read with care", points=[remark for one in comparisons for remark in remarks(one)]),
        Section(
            "Reproduce", commands=list(dict.fromkeys(line for one in comparisons for line in reproducing_commands(one)))
        ),
    ]
    return Report(f"vidbench: {before} → {after}", pairing.verdicts, sections)


def _figures(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return [UNKNOWN] * 6 + [""]
    entries = comparison.entries
    gains = [speedup(entries[0], entries[1], basis) for basis in (None, "denoise")]
    return [
        " → ".join(number(entry.mean(lambda run: run.total_s)) for entry in entries),
        *(
            ", ".join(filter(None, [gain.text.removesuffix(" in denoising" * index), gain.reading]))
            for index, gain in enumerate(gains)
        ),
        " → ".join(gib(entry.device_peak_bytes) for entry in entries),
        " → ".join(dict.fromkeys(entry.lead.check_text for entry in entries)),
        " → ".join(f"{datetime.fromtimestamp(entry.lead.created_at):%m-%d %H:%M}" for entry in entries),
        ", ".join(dict.fromkeys(label for entry in entries for label in entry.lead.labels)),
    ]
