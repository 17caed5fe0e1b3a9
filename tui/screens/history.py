"""Past runs: compare them, and export the comparison."""

import os
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from runner.errors import Refusal
from runner.results.comparison import Comparison
from runner.results.entry import into_entries
from runner.results.exports.formats import export
from runner.results.result import Result
from runner.results.store import History, load_history
from runner.results.terminal import plain
from runner.results.text import gib, number
from tui.follower import Follower
from tui.screens.base import MainScreen
from tui.screens.dialogs import Ask, Confirm
from tui.widgets.comparison_view import ComparisonView
from tui.widgets.row_table import RowTable


class HistoryScreen(MainScreen):
    MODE = "history"
    AUTO_FOCUS = "#history"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "mark", "Mark"),
        Binding("b", "baseline", "Baseline"),
        Binding("right_square_bracket", "next_tab", "Next tab"),
        Binding("e", "export", "Export"),
    ]

    def __init__(self, follower: Follower) -> None:
        super().__init__(follower)
        self._results: dict[str, Result] = {}
        self._marked: list[str] = []
        self._loaded_for: object = None
        self._reported: set[str] = set()

    def compose_body(self) -> ComposeResult:
        yield RowTable(" ", "When", "Preset", "Total, s", "Step, ms", "GiB", "Notes", id="history")
        yield Static("No runs yet. Press 1, pick a preset and press enter.", classes="empty")
        yield ComparisonView()

    def on_mount(self) -> None:
        self.query_one(RowTable).border_title = "History"

    def on_screen_resume(self) -> None:
        self._loaded_for = None

    def refresh_runs(self) -> None:
        super().refresh_runs()
        queue = [(run.folder, run.state.status) for run in (*self.follower.ended, *self.follower.active)]
        if queue != self._loaded_for:
            self._loaded_for = queue
            self._load()
        self.query_one(ComparisonView).draw_chart()

    @work(thread=True, exclusive=True)
    def _load(self) -> None:
        self.app.call_from_thread(self._show_history, load_history())

    def _show_history(self, history: History) -> None:
        self._results = {result.folder: result for result in history.results}
        self._marked = [key for key in self._marked if key in self._results]
        for problem in set(history.problems) - self._reported:
            self._reported.add(problem)
            self.complain(problem)
        self.query_one(".empty").display = not self._results
        self.query_one(ComparisonView).display = bool(self._results)
        self._show_rows()

    def _show_rows(self) -> None:
        table = self.query_one(RowTable)
        table.show({key: self._row(key, result) for key, result in self._results.items()})
        table.border_subtitle = f"{len(self._marked)} of {len(self._results)} marked"
        self._show_selection()

    def _row(self, key: str, result: Result) -> list[Text]:
        mark = " " if key not in self._marked else "B" if key == self._marked[0] else "●"
        figures = (number(result.total_s), number(result.median_step_ms), gib(result.peak_memory_bytes))
        notes = result.labels if result.status == "ok" else [result.status, *result.labels]
        return [
            Text(mark, "bold"),
            Text(f"{datetime.fromtimestamp(result.created_at):%m-%d %H:%M}"),
            plain(result.preset),
            *(Text(figure, justify="right") for figure in figures),
            plain(", ".join(notes), "red" if result.status == "failed" else ""),
        ]

    @on(RowTable.RowHighlighted)
    def _show_selection(self) -> None:
        current = self.query_one(RowTable).current
        if keys := self._marked if len(self._marked) > 1 else [current] if current else []:
            self.query_one(ComparisonView).show([self._results[key] for key in keys])

    def action_mark(self) -> None:
        if key := self.query_one(RowTable).current:
            self._marked = [other for other in self._marked if other != key] + [key] * (key not in self._marked)
            self._show_rows()

    def action_baseline(self) -> None:
        if key := self.query_one(RowTable).current:
            self._marked = list(dict.fromkeys([key, *self._marked]))
            self._show_rows()

    def action_next_tab(self) -> None:
        self.query_one(ComparisonView).next_tab()

    @work
    async def action_export(self) -> None:
        if len(self._marked) < 2:
            self.notify("Mark two runs or more with space first.")
            return
        comparison = Comparison(into_entries(self._results[key] for key in self._marked))
        typed = await self.app.push_screen_wait(
            Ask("Export Markdown to", f"comparison-{datetime.now():%m%d-%H%M%S}.md")
        )
        if not typed:
            return
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (pathlib's raises on an unknown user)
        if path.is_file() and not await self.app.push_screen_wait(Confirm(f"Replace {path}?")):
            return
        try:
            export(comparison, "md", path)
        except Refusal as refusal:
            self.complain(refusal)
        else:
            self.notify(f"Wrote {path}", markup=False)
