"""Runs side by side. The first is the baseline."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.results.figures import Figure, known_figures
from runner.results.report import Report, Section, Table
from runner.results.result import Result
from runner.results.speedup import Speedup, speedup
from runner.results.text import value_text
from runner.settings.schema import DEFAULTS


@dataclass(frozen=True)
class Comparison:
    results: list[Result]

    @cached_property
    def names(self) -> list[str]:
        """Presets' names, with the end of the run id where one appears twice."""
        counts = Counter(result.preset for result in self.results)
        return [run.preset if counts[run.preset] == 1 else f"{run.preset} {run.id[-4:]}" for run in self.results]

    @cached_property
    def speedups(self) -> list[Speedup | None]:
        """None for the baseline itself."""
        return [None, *(speedup(self.results[0], result) for result in self.results[1:])]

    def headline_table(self) -> Table:
        figures = [figure for figure in known_figures(self.results) if figure.headline]
        header = ["Run", "Speed-up", "Check", *(figure.heading for figure in figures), "Hardware", "Labels"]
        rows = [
            [
                name,
                "baseline" if gain is None else gain.text,
                result.check.verdict,
                *(figure.text(result) for figure in figures),
                result.hardware,
                ", ".join(result.labels if result.status == "ok" else [result.status, *result.labels]),
            ]
            for name, result, gain in zip(self.names, self.results, self.speedups, strict=True)
        ]
        return Table(header, rows)

    def figure_table(self, figures: list[Figure]) -> Table:
        rows = [[figure.heading, *map(figure.text, self.results)] for figure in figures]
        return Table(["", *self.names], rows)

    def differences(self) -> Table:
        """Only the settings and the parts of the environment that are not the same in every run."""
        facts = [dict(_facts(result)) for result in self.results]
        names = dict.fromkeys(name for of_run in facts for name in of_run)
        rows = [[name, *(value_text(of_run.get(name)) for of_run in facts)] for name in names]
        return Table(["", *self.names], [row for row in rows if len(set(row[1:])) > 1])

    def remarks(self) -> list[str]:
        remarks = []
        for name, result, gain in zip(self.names, self.results, self.speedups, strict=True):
            if gain and gain.note:
                remarks.append(f"{name}{' has no speed-up' if gain.ratio is None else ''}: {gain.note}.")
            if result.error:
                remarks.append(f"{name} failed in {result.error.phase}: {result.error.message.splitlines()[0]}")
            remarks += [f"{name}: {warning}" for warning in result.warnings]
        return remarks

    def report(self) -> Report:
        baseline = self.results[0]
        lead = [f"Baseline {self.names[0]}: {baseline.workload}, on {baseline.hardware}."]
        if any("tiny" in result.labels for result in self.results):
            lead.append("Tiny runs use a miniature model: their figures say nothing about the real one.")
        details = [figure for figure in known_figures(self.results) if not figure.headline]
        sections = [
            Section("", self.headline_table()),
            Section("What differs", self.differences()),
            Section("Read with care", points=self.remarks()),
            Section("More figures", self.figure_table(details)),
            Section("Reproduce", commands=list(dict.fromkeys(result.command for result in self.results))),
        ]
        return Report("vidbench comparison", lead, [section for section in sections if not section.is_empty])


def _facts(result: Result) -> Iterator[tuple[str, Any]]:
    # A setting that is newer than the run was off for it.
    for name, asked in (DEFAULTS | result.settings).items():
        used = result.effective.get(name, asked)
        was_replaced = name not in ("device", "gpus", "compile_cache") and used != asked
        yield name, f"{value_text(asked)} → {value_text(used)}" if was_replaced else asked
    for name, value in result.environment.items():
        yield from value.items() if isinstance(value, dict) else [(name, value)]
