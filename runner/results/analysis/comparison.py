"""Configurations side by side. The first is the baseline."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.results.analysis.entry import Entry
from runner.results.analysis.fidelity import Fidelity, fidelity
from runner.results.analysis.figures import FIGURES, Figure, known_figures
from runner.results.analysis.limits import NO_LIMITS, Limits
from runner.results.analysis.relative_figures import relative_figures
from runner.results.analysis.speedup import Speedup, speedup, workload_difference
from runner.results.store.result import Result
from runner.results.table import Table
from runner.results.text import value_text
from vidbench.settings.schema import DEFAULTS


@dataclass(frozen=True)
class Row:
    """`speedup` is None for the baseline itself."""

    name: str
    entry: Entry
    speedup: Speedup | None
    fidelity: Fidelity

    @property
    def run(self) -> Result:
        return self.entry.lead


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]
    limits: Limits = NO_LIMITS

    @cached_property
    def rows(self) -> list[Row]:
        """Named by preset and label, with the end of the run id where a name appears twice."""
        baseline, counts = self.entries[0], Counter(entry.lead.title for entry in self.entries)
        return [
            Row(
                entry.lead.title + (f" {entry.lead.id[-4:]}" if counts[entry.lead.title] > 1 else ""),
                entry,
                speedup(baseline, entry) if index else None,
                fidelity(baseline.lead, entry.lead),
            )
            for index, entry in enumerate(self.entries)
        ]

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @cached_property
    def all_figures(self) -> tuple[Figure, ...]:
        fidelities = {id(row.entry): row.fidelity for row in self.rows}
        return FIGURES + relative_figures(self.entries, lambda entry: fidelities[id(entry)])

    @cached_property
    def figures(self) -> list[Figure]:
        return known_figures(self.entries, self.all_figures)

    @cached_property
    def frontier(self) -> list[Row]:
        """The ranked rows that no other one beats or equals in speed, memory and fidelity at once."""
        costs = [
            (row, _costs(row))
            for row in self.rows
            if row.speedup and row.speedup.ratio and not row.speedup.had_neighbour
        ]
        costs += [(self.rows[0], _costs(self.rows[0]))] if costs else []
        return [
            row
            for row, ours in costs
            if not any(theirs != ours and all(map(float.__le__, theirs, ours)) for _, theirs in costs)
        ]

    def differences(self) -> Table:
        """Only the settings and the parts of the environment that are not the same in every run."""
        facts = [dict(_facts(row.run)) for row in self.rows]
        names = dict.fromkeys(name for of_run in facts for name in of_run)
        rows = [[name, *(value_text(of_run.get(name)) for of_run in facts)] for name in names]
        return Table(["", *self.names], [row for row in rows if len(set(row[1:])) > 1])


def by_workload(entries: list[Entry]) -> list[Comparison]:
    """A comparison for each workload, as a matrix of shapes needs. Each has its first entry for a baseline."""
    groups: list[list[Entry]] = []
    for entry in entries:
        alike = next((group for group in groups if not workload_difference(group[0].lead, entry.lead)), None)
        if alike is None:
            groups.append(alike := [])
        alike.append(entry)
    return [Comparison(group) for group in groups]


def _costs(row: Row) -> tuple[float, float, float]:
    """Runs that passed the check count as exact: over many steps, rounding alone drives their outputs apart."""
    time = 1 / row.speedup.ratio if row.speedup and row.speedup.ratio else 1.0
    # To a hundredth of a GiB, so that a few stray bytes put nothing on the frontier.
    memory = round((row.entry.mean(lambda run: run.peak_memory_bytes) or 0) / 2**30, 2)
    error = math.inf if row.fidelity.latent_error is None else row.fidelity.latent_error
    return time, memory, 0.0 if row.run.check.verdict == "passed" or row.speedup is None else error


def _facts(result: Result) -> Iterator[tuple[str, Any]]:
    substituted = {change.setting: change.used for change in result.facts.substituted}
    # A setting that is newer than the run was off for it.
    for name, asked in (DEFAULTS | result.settings).items():
        asked = list(asked) if isinstance(asked, tuple) else asked  # As it is stored.
        used = result.effective.get(name, substituted.get(name, asked))
        was_replaced = name not in ("device", "gpus", "compile_cache") and used != asked
        yield name, f"{value_text(asked)} → {value_text(used)}" if was_replaced else asked
    for name in ("commit", "backend", "nccl_version", "nccl_transport"):
        if result.effective.get(name):
            yield name, result.effective[name]
    for name, value in result.environment.items():
        if name == "other_nodes":
            value = [node.get("host") for node in value]
        elif name == "sources":
            value = {f"{library} commit": _commit_text(state) for library, state in value.items()}
        elif name == "files":
            value = {f"{setting} SHA-256": digest[:12] for setting, digest in value.items()}
        yield from value.items() if isinstance(value, dict) else [(name, value)]


def _commit_text(state: dict[str, Any]) -> str:
    return (
        f"{state['commit'][:12]}, dirty ({state['diff_sha256'][:6]})"
        if state["diff_sha256"]
        else str(state["commit"][:12])
    )
