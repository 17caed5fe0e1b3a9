"""The list of presets and suites, with the keys that act on them."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from runner.preflight.schedule import Schedule
from runner.results.store.listing import Listing
from runner.results.text import number
from tui.model.choices import Choice
from tui.widgets.presets.detail import summary
from tui.widgets.row_table import Cell, Column, RowTable
from vidbench.settings.merging import stated_ranks
from vidbench.settings.values import Values

_COLUMNS = (
    Column("Preset", limit=26),
    Column("Ranks", is_number=True),
    Column("Here"),
    Column("Last, s", is_number=True),
    Column("Differs from stock", from_width=70),
)


class PresetTable(RowTable):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "screen.start", "Run", tooltip="Queue the marked presets, or this one"),
        Binding("space", "screen.mark", "Mark", tooltip="Mark this preset, to run several together"),
        Binding("o", "screen.change", "Settings", tooltip="Change any setting, and save it as a preset"),
        Binding("slash", "screen.filter", "Filter", tooltip="Filter by name, family or setting"),
        Binding("m", "screen.choose_family", "Model", tooltip="Go to a model family's presets"),
        Binding("right", "screen.step_family(1)", "Next", tooltip="Go to the next family", show=False),
        Binding("left", "screen.step_family(-1)", "Previous", tooltip="Go to the family before", show=False),
        Binding("i", "screen.detail", "Detail", tooltip="Read all about this preset"),
        Binding("g", "screen.choose_gpus", "GPUs", tooltip="Choose the GPUs to run on"),
        Binding("w", "screen.switch('weights', 'random')", "Random", tooltip="Use random weights, or stop"),
        Binding("t", "screen.switch('size', 'tiny')", "Tiny", tooltip="Use the tiny size, or stop"),
        Binding("n", "screen.choose_rounds", "Rounds", tooltip="Choose how many rounds to run, A B A B"),
        Binding("y", "screen.copy_command", "Copy", tooltip="Copy the headless command"),
        Binding("a", "screen.start({'scope': 'attention'})", "Diagnose", tooltip="Diagnose this model's attention"),
        Binding("l", "screen.choose_label", "Label", tooltip="Label the runs that you start from now on"),
        Binding("f", "screen.tune", "Tune", tooltip="Find the fastest settings for this preset's workload"),
        Binding("F", "screen.read_tuning", "Tuned", tooltip="Follow the last search, and read its report", show=False),
        Binding("u", "screen.undo", "Undo", tooltip="Drop your changes to this preset"),
        Binding("e", "screen.edit", "Edit", tooltip="Edit this file of yours in $EDITOR"),
        Binding("O", "screen.open_file", "Open", tooltip="Open a preset or suite file from anywhere"),
        Binding("escape", "screen.back", "Clear", tooltip="Clear the filter or the marks", show=False),
    ]

    def __init__(self) -> None:
        super().__init__(*_COLUMNS, id="presets", empty="No preset matches. Escape clears the filter.")
        self.border_title = "Presets"


def preset_cells(choice: Choice, changes: Values, planned: Schedule | None, last: Listing | None) -> list[Cell]:
    name = f"suite {choice.name}" if choice.kind == "suite" else choice.name
    if choice.suite is None:
        return [(name, "red"), "", ("invalid", "red"), "", choice.problem.rpartition(".toml")[2].lstrip(": ")]
    ranks = sorted({stated_ranks([*one.preset.layers, one.overrides]) for one in choice.suite.members(changes)})
    return [
        (f"{name} ~", "bold") if changes else name,
        str(ranks[0]) if len(ranks) == 1 else f"{ranks[0]}–{ranks[-1]}",
        _fitness(planned),
        _last(last),
        (summary(choice, changes), "dim"),
    ]


def _fitness(planned: Schedule | None) -> Cell:
    if planned is None:
        return "…", "dim"
    if not planned.plans:
        return "no", "red"
    if planned.skipped:
        return "some", "yellow"
    return ("tiny", "yellow") if planned.plans[0].actual.size == "tiny" else ("yes", "green")


def _last(run: Listing | None) -> Cell:
    if run is None:
        return ""
    if run.status != "ok":
        return run.status, "red" if run.status == "failed" else "dim"
    return f"{run.kind} {number(run.total_s)}".strip()
