"""What a reader of a comparison must know before trusting it, each thing once."""

from collections.abc import Iterator

from runner.kinds import BENCHMARK
from runner.results.analysis.comparison import Comparison, Row
from runner.results.analysis.entry import changed_code
from runner.results.reports.projection_report import describe_projection
from runner.results.text import number


def doubts(comparison: Comparison) -> list[str]:
    """The gravest first. What holds for several runs names them together."""
    names: dict[str, list[str]] = {}
    for find in (_about_the_output, _about_the_times):
        for row in comparison.rows:
            for doubt in dict.fromkeys(find(row, comparison)):
                names.setdefault(doubt, []).append(row.name)
    everyone = len(comparison.rows)
    lines = [f"{'All runs' if len(who) == everyone > 2 else ', '.join(who)}: {doubt}" for doubt, who in names.items()]
    return [*_about_all(comparison), *lines]


def _about_all(comparison: Comparison) -> Iterator[str]:
    runs = [row.run for row in comparison.rows]
    if any("tiny" in run.labels for run in runs):
        yield "Tiny runs use a miniature model: their figures say nothing about the real one."
    if any(run.facts.demonstration for run in runs):
        yield "shapes is a small model for demonstration: its figures say nothing about large models."
    if any(row.speedup and row.speedup.ratio and not row.speedup.reading for row in comparison.rows):
        yield "A single repeat gives no interval. --rounds 3 would."


def _about_the_output(row: Row, comparison: Comparison) -> Iterator[str]:
    run = row.run
    if run.error:
        yield f"failed in {run.error.phase}: {run.error.message.splitlines()[0]}"
    elif run.check.verdict == "failed" or (run.check.verdict == "unchecked" and run.kind is BENCHMARK):
        yield f"{run.check.verdict}. {run.check.reason}".strip()
    if row.beyond_rounding_db and run.check.verdict == "passed" and not row.recipe and run.asked.weights != "random":
        yield f"passed its check, but rounding does not explain a video at {number(row.fidelity.worst())} dB."
    if (looks := comparison.looks.get(row.name)) and looks.complaints:
        yield f"{' and '.join(looks.complaints)} than {comparison.baseline_of(row).name}."
    if row.fidelity.note:
        yield f"beside the baseline, {row.fidelity.note}."


def _about_the_times(row: Row, comparison: Comparison) -> Iterator[str]:
    run, gain, baseline = row.run, row.speedup, comparison.baseline_of(row).entry
    # The loads of a sweep are not meant to have a speed-up.
    is_of_a_sweep = comparison.is_of_load_tests and run.status == "ok" and run.asked == baseline.lead.asked
    if gain and gain.note and not (is_of_a_sweep and run.workload != baseline.lead.workload):
        yield f"{gain.note}." if gain.ratio or gain.projected else f"no speed-up, since {gain.note}."
    ours, theirs = ({card for one in entry.runs for card in one.cards} for entry in (row.entry, baseline))
    if len({tuple(one.cards) for one in row.entry.runs}) > 1 or (gain and ours and theirs and ours != theirs):
        yield f"its times are from unlike cards: {', '.join(sorted(ours | theirs))}."
    elif gain and gain.ratio and row.entry.has_other_cards_than(baseline):
        yield "ran on other cards than the baseline. Even those of one model differ in speed."
    if outdated := row.entry.outdated:
        changed = ", ".join(changed_code(outdated[-1], run))
        yield f"leaves out {len(outdated)} of its rounds, from before a change in {changed}."
    if run.projection:
        yield describe_projection(run.projection)
    yield from run.settings_without_effect
    yield from (warning for one in row.entry.runs for warning in one.warnings)
    if run.note:
        yield f"note: {run.note}"
