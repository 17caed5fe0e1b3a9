"""List the presets and suites: what can run here, and why not."""

import msgspec

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, print_json, print_rich
from runner.preflight.machine import Machine, probe_machine
from runner.preflight.planning import preflight
from runner.preflight.suites import load_suite, suite_files
from runner.results.reports.terminal import draw_table
from runner.results.table import Table
from vidbench.errors import Refusal
from vidbench.settings.merging import stated_ranks
from vidbench.settings.presets import load_preset, preset_files


class _Availability(msgspec.Struct):
    """As --json prints it. A file that does not read has only a name and a reason."""

    name: str
    description: str | None = None
    file: str | None = None
    world_size: int | None = None
    runnable: bool = False
    size: str | None = None
    reason: str | None = None


def main(words: list[str]) -> int:
    parser = Parser("presets", __doc__)
    parser.add_json_flag()
    as_json = parser.parse(words).json
    machine = probe_machine()
    entries = [_availability(name, machine) for name in sorted(preset_files())]
    if as_json:
        for entry in entries:
            print_json(entry)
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


def _availability(name: str, machine: Machine) -> _Availability:
    entry = _Availability(name)
    try:
        preset = load_preset(name)
        entry.description, entry.file = preset.description, str(preset.path)
        entry.world_size = stated_ranks(preset.layers)
        entry.size = preflight(preset, {}, machine).actual.size
        entry.name, entry.runnable = preset.name, True
    except Refusal as refusal:
        entry.reason = str(refusal)
    return entry


def _as_row(entry: _Availability) -> list[str]:
    ranks = str(entry.world_size or "")
    if not entry.runnable:
        return [entry.name, ranks, "no", entry.reason or ""]
    return [entry.name, ranks, "tiny" if entry.size == "tiny" else "yes", entry.description or ""]
