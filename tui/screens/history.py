"""Past runs: find them, compare them, and export the comparison."""

import asyncio
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.console import RenderableType
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.entry import into_entries
from runner.results.analysis.perceptual import DEFAULT_MODEL
from runner.results.reports.comparison_report import comparison_report
from runner.results.reports.exports.files import export, format_for
from runner.results.reports.exports.formats import FORMATS
from runner.results.reports.terminal import draw_report, plain
from runner.results.reports.trend_report import trend_report
from runner.results.store.folders import open_run, set_label, set_note
from runner.results.store.listing import Listing
from runner.results.store.selecting import Selection, select
from tui.model.followed_run import Replay
from tui.model.workbench import Workbench
from tui.screens import gating, housekeeping
from tui.screens.base import DeckScreen
from tui.screens.dialogs import Ask, Reader, typed_path
from tui.widgets.filter_input import FilterInput
from tui.widgets.history.comparison_deck import ComparisonDeck
from tui.widgets.history.drawings import letter
from tui.widgets.history.run_table import COLUMNS, ORDERS, in_order, run_cells, searchable, unreadable_row
from tui.widgets.row_table import Cell, Row, RowTable
from tui.widgets.text_panel import set_subtitle
from vidbench.errors import Refusal
from vidbench.settings.values import parse_values

_SETTLE_S = 0.08
_EXPORT_QUESTION = "Export Markdown with its charts to (or end it in .html for videos, .csv or .json)"


class HistoryScreen(DeckScreen):
    MODE = "history"
    AUTO_FOCUS = "#history"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "mark", "Mark", tooltip="Add this run to the comparison, or take it out"),
        Binding("b", "baseline", "Baseline", tooltip="Make this run the baseline, here and on the live chart"),
        Binding("enter", "replay", "Replay", tooltip="Play this run on the live screen"),
        Binding("e", "export", "Export", tooltip="Export to a file, as Markdown, a page with videos, CSV or JSON"),
        Binding("slash", "filter", "Filter", tooltip="Filter by name, label, flag, model or result"),
        Binding("s", "sort", "Sort", tooltip="Sort by the next column"),
        Binding("l", "label", "Label", tooltip="Give this run a label"),
        Binding("d,delete", "delete", "Delete", tooltip="Delete the marked runs, or this one"),
        Binding("y", "copy", "Copy", tooltip="Copy the comparison as Markdown"),
        Binding("Y", "copy_code", "Code", tooltip="Copy the Python that applies this run's settings", show=False),
        Binding("r", "again", "Again", tooltip="Run this again with the same settings"),
        Binding("g", "mark_group", "Group", tooltip="Mark all runs that were started with this one"),
        Binding("G", "gate", "Gate", tooltip="Hold the marked runs to limits on time, memory and output"),
        Binding("L", "gate_labels", "Labels", tooltip="Hold one label's runs against another's, preset by preset"),
        Binding("E", "export('diffusers-csv')", "CSV", tooltip="Export in diffusers' columns", show=False),
        Binding("S", "reverse", "Reverse", tooltip="Reverse the order", show=False),
        Binding("left", "slide(-1)", "Earlier", tooltip="Show other runs or an earlier frame", show=False),
        Binding("right", "slide(1)", "Later", tooltip="Show other runs or a later frame", show=False),
        Binding("full_stop", "prompt(1)", "Next", tooltip="Show the next prompt's worst frame", show=False),
        Binding("comma", "prompt(-1)", "Previous", tooltip="Show the previous prompt's worst frame", show=False),
        Binding("n", "note", "Note", tooltip="Write a note on this run", show=False),
        Binding("t", "trend", "Trend", tooltip="Show this preset's time over all its runs", show=False),
        Binding("p", "pack", "Pack", tooltip="Pack the marked runs into one file", show=False),
        Binding("D", "prune", "Prune", tooltip="Remove the frames and latents of the marked runs", show=False),
        Binding("dollar_sign", "price", "Price", tooltip="Give the price of a GPU hour, to see costs", show=False),
        Binding("P", "perceptual", "Perceptual", tooltip="Add a learned distance to the quality figures", show=False),
        Binding("escape", "back", "Clear", tooltip="Clear the zoom, the filter or the marks", show=False),
    ]

    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self._table, self._deck = RowTable(*COLUMNS, id="history", empty="Reading the runs…"), ComparisonDeck()
        self._filter = FilterInput("filter the runs", self._table)
        self._runs: dict[str, Listing] = {}
        self._cells: dict[str, list[Cell]] = {}
        self._listed: object = None
        self._compared: object = None
        self._marked: list[str] = []
        # Those that `b` marked for the comparison, and the user did not choose.
        self._only_baselines: set[str] = set()
        # The runs for which the perceptual distance was asked.
        self._perceived: list[str] = []
        self._price: float | None = None
        self._order, self._is_reversed = "When", False

    def compose_body(self) -> ComposeResult:
        self._table.border_title = "History"
        self._table.add_class("beside-deck")
        yield from (self._filter, self._table, self._deck)

    def refresh_runs(self) -> None:
        super().refresh_runs()
        listings, unreadable = self.bench.listings, self.bench.unreadable
        if listings is not None and (listings, unreadable) != self._listed:
            self._listed = listings, unreadable
            self._runs = {run.folder: run for run in listings}
            self._cells = {run.folder: run_cells(run) for run in listings}
            self._marked = [key for key in self._marked if key in self._runs]
            self.refresh_bindings()
            self._show_rows()
        self._deck.draw()

    @on(Input.Changed)
    def _show_rows(self) -> None:
        runs = list(self._runs.values())
        if self._filter.value:
            runs = [run for run in runs if self._filter.matches(*searchable(run))]
        seats = list(dict.fromkeys(self._seat(key) for key in self._marked))
        marks = {key: letter(seats.index(self._seat(key))) for key in self._marked}
        ordered = in_order(runs, self._order, self._is_reversed)
        rows = [Row(run.folder, self._cells[run.folder], marks.get(run.folder, "")) for run in ordered]
        self._table.empty = (
            "No run matches. Escape clears the filter." if self._runs else "No runs yet. Press 1, then enter."
        )
        self._table.show(rows + [unreadable_row(broken) for broken in self.bench.unreadable])
        self._table.refresh()
        order = f"by {self._order.partition(',')[0].lower()}{', reversed' if self._is_reversed else ''}"
        set_subtitle(self._table, f"{order}; {len(self._marked)} of {len(self._runs):,} marked")
        self._deck.display = self._table.current is not None
        self._show_selection()

    def _seat(self, key: str) -> object:
        """The rounds of one configuration share a letter."""
        run = self._runs[key]
        return (run.group, run.slot) if run.group else key

    def _selection(self) -> list[str]:
        current = self._table.current
        return list(self._marked) if len(self._marked) > 1 else [current] if current else []

    def _chosen(self) -> list[str]:
        """For what cannot be undone: the marks that the user set and can see, or else the run under the cursor."""
        shown, current = set(self._table.keys), self._table.current
        marked = [key for key in self._marked if key in shown and key not in self._only_baselines]
        return marked or ([current] if current else [])

    @on(RowTable.Moved)
    def _show_selection(self) -> None:
        keys = self._selection()
        if keys and (subject := [self._runs.get(key, key) for key in keys]) != self._compared:
            self._compared = subject
            self._compare(keys)

    @work(exclusive=True, group="compare")
    async def _compare(self, keys: list[str]) -> None:
        await asyncio.sleep(_SETTLE_S)  # So that a held key moves the cursor freely.
        subject: Comparison | RenderableType
        try:
            subject = await asyncio.to_thread(_comparison_of, keys, keys == self._perceived, self._price)
        except Refusal as refusal:
            self._perceived = []
            subject = plain(f"✗ {refusal}", "red")
        self._deck.show(subject)

    async def _selected_comparison(self) -> Comparison | None:
        if keys := self._selection():
            with self.showing_refusals():
                return await asyncio.to_thread(_comparison_of, keys, keys == self._perceived, self._price)
        return None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return bool(self._runs or self.bench.unreadable) or action not in ("zoom", "turn")

    def action_mark(self) -> None:
        if (key := self._table.current) in self._runs:
            others = [other for other in self._marked if other != key]
            self._marked = others if key in self._marked else [*others, key]
            self._only_baselines.discard(key)
            self._show_rows()

    def action_mark_group(self) -> None:
        if (key := self._table.current) in self._runs:
            group = self._runs[key].group
            members = [run.folder for run in reversed(self._runs.values()) if group and run.group == group]
            self._marked = list(dict.fromkeys([*self._marked, *members, key]))
            self._only_baselines -= {*members, key}
            self._show_rows()

    def action_baseline(self) -> None:
        if (key := self._table.current) in self._runs:
            if key not in self._marked:
                self._only_baselines.add(key)
            self.bench.baseline_folder, self._marked = key, list(dict.fromkeys([key, *self._marked]))
            self._show_rows()

    def action_back(self) -> None:
        if self._deck.zoomed:
            self.action_zoom()
        elif self._filter.value:
            self._filter.action_drop()
        else:
            self._marked = []
            self._show_rows()

    def action_zoom(self) -> None:
        super().action_zoom()
        if not self._deck.zoomed:
            self._table.focus()

    def action_slide(self, places: int) -> None:
        self._deck.slide(places)

    def action_prompt(self, places: int) -> None:
        self._deck.turn_prompt(places)

    def action_perceptual(self) -> None:
        if len(keys := self._selection()) < 2:
            self.tell("Mark two runs or more with space first.")
            return
        self.tell(f"Measuring with {DEFAULT_MODEL}, which is downloaded the first time.")
        self._perceived = keys
        self._compare(keys)

    def action_sort(self) -> None:
        headings = list(ORDERS)
        self._order, self._is_reversed = headings[(headings.index(self._order) + 1) % len(headings)], False
        self._show_rows()

    def action_reverse(self) -> None:
        self._is_reversed = not self._is_reversed
        self._show_rows()

    def on_row_table_header_clicked(self, event: RowTable.HeaderClicked) -> None:
        if event.heading in ORDERS:
            self._order, self._is_reversed = event.heading, event.heading == self._order and not self._is_reversed
            self._show_rows()

    @work
    async def action_replay(self) -> None:
        if key := self._table.current:
            going = next((run for run in self.bench.follower.active if run.folder == Path(key)), None)
            with self.showing_refusals():
                self.bench.follower.pinned = going or await asyncio.to_thread(Replay, Path(key))
                self.app.switch_mode("live")

    def action_again(self) -> None:
        if key := self._table.current:
            self.run_again(Path(key))

    def action_copy_code(self) -> None:
        if key := self._table.current:
            self.copy_usage(Path(key))

    @work
    async def action_label(self) -> None:
        if run := self._runs.get(self._table.current or ""):
            await housekeeping.annotate(self, f"Label for {run.name}", run.label, partial(set_label, Path(run.folder)))

    @work
    async def action_note(self) -> None:
        if run := self._runs.get(self._table.current or ""):
            await housekeeping.annotate(self, f"Note on {run.name}", run.note, partial(set_note, Path(run.folder)))

    @work
    async def action_trend(self) -> None:
        if run := self._runs.get(self._table.current or ""):
            with self.showing_refusals():
                history = await asyncio.to_thread(select, Selection(preset=run.preset))
                self.app.push_screen(Reader("Trend", draw_report(trend_report(run.preset, history.results))))

    @work
    async def action_pack(self) -> None:
        if keys := self._marked if len(self._marked) > 1 else self._chosen():
            await housekeeping.pack_runs(self, list(map(Path, keys)))

    @work
    async def action_prune(self) -> None:
        if keys := self._chosen():
            await housekeeping.prune_runs(self, list(map(Path, keys)))

    @work
    async def action_price(self) -> None:
        question = Ask("Price of one GPU for an hour", lambda typed: parse_values({"gpu_hour_price": typed}, "Price"))
        if (given := await self.app.push_screen_wait(question)) and (keys := self._selection()):
            self._price = given["gpu_hour_price"]
            self._compare(keys)

    @work
    async def action_delete(self) -> None:
        if keys := self._chosen():
            names = {Path(key): self._runs[key].name if key in self._runs else "" for key in keys}
            await housekeeping.delete(self, names)

    @work
    async def action_export(self, format_name: str | None = None) -> None:
        """Without a format, the file's ending gives it."""
        if (comparison := await self._selected_comparison()) is None:
            return
        question = "Export to" if format_name else _EXPORT_QUESTION
        suggestion = f"comparison-{datetime.now():%m%d-%H%M%S}.{'csv' if format_name else 'md'}"
        path = await self.app.push_screen_wait(Ask(question, typed_path, suggestion))
        if path and await self.write_file(partial(export, comparison, format_name or format_for(path), path)):
            self.tell(f"Wrote {path}")

    @work
    async def action_copy(self) -> None:
        if comparison := await self._selected_comparison():
            self.copy(FORMATS["md"](comparison), "the Markdown")

    @work
    async def action_gate(self) -> None:
        comparison = await self._selected_comparison()
        if comparison is None or len(comparison.rows) < 2:
            self.tell("Mark two runs or more with space first.")
            return
        await gating.gate_runs(self, comparison)

    @work
    async def action_gate_labels(self) -> None:
        await gating.gate_labels(self)


def _comparison_of(keys: list[str], is_perceived: bool, price: float | None) -> Comparison:
    entries = into_entries(open_run(Path(key)) for key in keys)
    entries = entries if price is None else [entry.at_price(price) for entry in entries]
    comparison = Comparison(entries, perceptual=DEFAULT_MODEL if is_perceived else "")
    if len(keys) > 1:
        comparison_report(comparison)  # Works out the intervals and the fidelity here, away from the screen's thread.
    return comparison
