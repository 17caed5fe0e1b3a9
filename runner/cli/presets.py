"""List the presets and suites: what can run here, and why not."""

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, print_json, print_rich
from runner.preflight.availability import Availability, check_all_presets
from runner.preflight.machine import probe_machine
from runner.preflight.suites import load_suite, suite_files
from runner.results.reports.terminal import draw_table
from runner.results.table import Table
from vidbench.errors import Refusal
from vidbench.settings.merging import stated_ranks


def main(words: list[str]) -> int:
    parser = Parser("presets", __doc__)
    parser.add_json_flag()
    as_json = parser.parse(words).json
    entries = check_all_presets(probe_machine())
    if as_json:
        for entry in entries:
            print_json(_as_json(entry))
    else:
        print_rich(draw_table(Table(["Preset", "Ranks", "Runs here", "About"], list(map(_as_row, entries)))))
        print()
        print_rich(draw_table(Table(["Suite", "About"], list(map(_suite_row, suite_files())))))
    return ExitStatus.OK


def _suite_row(name: str) -> list[str]:
    try:
        return [name, load_suite(name).description]
    except Refusal as refusal:
        return [name, str(refusal)]


def _as_json(entry: Availability) -> dict[str, object]:
    return {
        "name": entry.name,
        "description": entry.preset.description if entry.preset else None,
        "file": str(entry.preset.path) if entry.preset else None,
        "world_size": stated_ranks(entry.preset.layers) if entry.preset else None,
        "runnable": entry.plan is not None,
        "size": entry.plan.actual.size if entry.plan else None,
        "reason": entry.problem,
    }


def _as_row(entry: Availability) -> list[str]:
    ranks = str(stated_ranks(entry.preset.layers)) if entry.preset else ""
    if entry.plan is None or entry.preset is None:
        return [entry.name, ranks, "no", entry.problem or ""]
    return [entry.name, ranks, "tiny" if entry.plan.actual.size == "tiny" else "yes", entry.preset.description]
