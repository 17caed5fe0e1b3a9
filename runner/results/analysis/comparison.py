"""Configurations side by side. The first is the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from runner.results.analysis.differences import differing_facts
from runner.results.analysis.entry import Entry
from runner.results.analysis.fidelity import Fidelity, fidelity
from runner.results.analysis.figures import FIGURES, Figure, known_figures
from runner.results.analysis.limits import NO_LIMITS, Limits
from runner.results.analysis.looks import Looks, compare_looks
from runner.results.analysis.perceptual import perceptual_distances
from runner.results.analysis.recipes import recipe_difference
from runner.results.analysis.relative_figures import relative_figures
from runner.results.analysis.row_names import row_names
from runner.results.analysis.speedup import Speedup, speedup, workload_difference
from runner.results.analysis.yardsticks import Yardsticks, yardsticks_of
from runner.results.store.result import Result
from runner.results.table import Table


@dataclass(frozen=True)
class Row:
    """`speedup` is None for a baseline. `baseline` is the place of the row's own, and `yardsticks` are that one's."""

    name: str
    entry: Entry
    speedup: Speedup | None
    fidelity: Fidelity
    baseline: int = 0
    yardsticks: Yardsticks | None = None
    # The settings that make it another recipe than the baseline.
    recipe: tuple[str, ...] = ()

    @property
    def run(self) -> Result:
        return self.entry.lead

    @property
    def beyond_rounding_db(self) -> float | None:
        """0 is within it."""
        if self.yardsticks is None or self.run.facts.frames_compressed or (worst := self.fidelity.worst()) is None:
            return None
        return max(self.yardsticks.least_psnr_db - worst, 0.0)


@dataclass(frozen=True)
class Comparison:
    """`perceptual` names the model for the perceptual distance, if that is wanted."""

    entries: list[Entry]
    limits: Limits = NO_LIMITS
    perceptual: str = ""

    @cached_property
    def rows(self) -> list[Row]:
        places, names = baseline_places(self.entries), row_names([entry.lead for entry in self.entries])
        yardsticks = {place: yardsticks_of(self.entries[place]) if len(places) > 1 else None for place in set(places)}
        rows = [
            Row(
                names[index],
                entry,
                speedup(self.entries[place], entry) if index != place else None,
                fidelity(self.entries[place].lead, entry.lead),
                place,
                yardsticks[place],
                tuple(recipe_difference(self.entries[place].lead, entry.lead)),
            )
            for index, (entry, place) in enumerate(zip(self.entries, places, strict=True))
        ]
        return _with_perceptual_distances(rows, self.perceptual) if self.perceptual else rows

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @property
    def is_of_load_tests(self) -> bool:
        return all(entry.lead.service for entry in self.entries)

    @property
    def baselines(self) -> list[Row]:
        return [row for row in self.rows if row.speedup is None]

    def baseline_of(self, row: Row) -> Row:
        return self.rows[row.baseline]

    def held_against(self, baseline: Row) -> list[Row]:
        return [row for row in self.rows if row.speedup and row.baseline == baseline.baseline]

    @cached_property
    def all_figures(self) -> tuple[Figure, ...]:
        rows = {id(row.entry): row for row in self.rows}
        return FIGURES + relative_figures(
            self.entries, lambda entry: rows[id(entry)].fidelity, lambda entry: self.entries[rows[id(entry)].baseline]
        )

    @cached_property
    def figures(self) -> list[Figure]:
        has_several = any(len(row.fidelity.videos) > 1 for row in self.rows)
        return [one for one in known_figures(self.entries, self.all_figures) if has_several or not one.of_the_worst]

    @cached_property
    def frontier(self) -> list[Row]:
        """The ranked rows that no other one beats or equals in speed, memory and fidelity at once."""
        return [row for baseline in self.baselines for row in _frontier(baseline, self.held_against(baseline))]

    @cached_property
    def looks(self) -> dict[str, Looks]:
        """By the name of each row whose frames were compared with its baseline's."""
        pairs = {
            row.name: (self.baseline_of(row).entry, row.run) for row in self.rows if row.fidelity.psnr_db is not None
        }
        return compare_looks(pairs, self.perceptual)

    def differences(self, places: Sequence[int] = ()) -> Table:
        """Only the settings and the parts of the environment that are not the same in every run."""
        names = [self.names[at] for at in places] or self.names
        return Table(["", *names], differing_facts([row.run for row in self.rows], places))


def by_workload(entries: list[Entry], limits: Limits = NO_LIMITS) -> list[Comparison]:
    """A comparison for each workload, as a matrix of shapes needs. Each has its first entry for a baseline."""
    if (whole := Comparison(entries, limits)).is_of_load_tests:
        return [whole]
    groups: list[list[Entry]] = []
    for entry in entries:
        rivals = (one for one in groups if not workload_difference(one[0].lead, entry.lead, among_recipes=True))
        if (alike := next(rivals, None)) is None:
            groups.append(alike := [])
        alike.append(entry)
    parts: dict[tuple[int, int], list[Entry]] = {}
    for number, group in enumerate(groups):
        for entry, place in zip(group, baseline_places(group), strict=True):
            parts.setdefault((number, place), []).append(entry)
    return [Comparison(part, limits) for part in parts.values()]


def baseline_places(entries: list[Entry]) -> list[int]:
    """In a suite's matrix over prompts or seeds, each has a baseline of its own. Otherwise it is the first entry."""
    first = entries[0].lead
    cells = [frozenset(entry.lead.requests) for entry in entries]
    heads: dict[object, int] = {cells[0]: 0}
    for place, run in enumerate(entry.lead for entry in entries):
        is_of_the_matrix = run.group and run.variant and (run.group, run.preset) == (first.group, first.preset)
        if is_of_the_matrix and cells.count(cells[place]) > 1:
            heads.setdefault(cells[place], place)
    return [heads.get(cell, 0) for cell in cells]


def _with_perceptual_distances(rows: list[Row], model: str) -> list[Row]:
    """All at once, since the model takes long to load."""
    sticks = [row.yardsticks for row in rows if row.yardsticks]
    fidelities = [*(row.fidelity for row in rows), *(one for of in sticks for one in (of.rounding, of.other_seed))]
    found = perceptual_distances((video.files for one in fidelities for video in one.videos if video.frames), model)

    def of(sticks: Yardsticks | None) -> Yardsticks | None:
        return sticks and Yardsticks(sticks.rounding.with_distances(found), sticks.other_seed.with_distances(found))

    return [replace(row, fidelity=row.fidelity.with_distances(found), yardsticks=of(row.yardsticks)) for row in rows]


def common_device_memory(rows: list[Row]) -> str | None:
    """The field that all of them have. A command may have only a footprint."""
    fields = ("peak_memory_bytes", "peak_footprint_bytes")
    return next((field for field in fields if all(getattr(row.run, field) for row in rows)), None)


def _frontier(baseline: Row, others: list[Row]) -> list[Row]:
    ranked = [row for row in others if row.speedup and row.speedup.ratio and not row.speedup.had_neighbour]
    has_frames = all(row.fidelity.psnr_db is not None for row in ranked)
    memory_field = common_device_memory([*ranked, baseline])
    costs = [(row, _costs(row, has_frames, memory_field)) for row in ([*ranked, baseline] if ranked else [])]
    # Two unknown errors are not equal, so a run with one beats no other.
    rivals = [theirs for _, theirs in costs if theirs[-1] < math.inf]
    return [
        row
        for row, ours in costs
        if not any(theirs != ours and all(map(float.__le__, theirs, ours)) for theirs in rivals)
    ]


def _costs(row: Row, has_frames: bool, memory_field: str | None) -> tuple[float, float, float]:
    """Runs that passed the check count as exact: over many steps, rounding alone drives their outputs apart."""
    time = 1 / row.speedup.ratio if row.speedup and row.speedup.ratio else 1.0
    # To a hundredth of a GiB, so that a few stray bytes put nothing on the frontier.
    memory = round((row.entry.mean(attrgetter(memory_field)) or 0) / 2**30, 2) if memory_field else 0.0
    psnr_db, error = row.fidelity.worst(), row.fidelity.latent_error
    if has_frames and psnr_db is not None:
        error = 10 ** (-psnr_db / 20)
    is_exact = (row.run.check.verdict == "passed" and not row.recipe) or row.speedup is None
    return time, memory, 0.0 if is_exact else math.inf if error is None else error
