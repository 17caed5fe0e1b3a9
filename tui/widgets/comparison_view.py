"""The marked runs side by side, or the report of a single one."""

from itertools import cycle

from rich.console import Group
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Static, TabbedContent, TabPane, Tabs

from runner.results.comparison import Comparison
from runner.results.comparison_report import figure_table, headline_table, remarks
from runner.results.entry import into_entries
from runner.results.report import Table
from runner.results.result import Result
from runner.results.run_report import run_report
from runner.results.terminal import draw_report, draw_table, plain
from tui.widgets.chart import SERIES_COLORS, Chart, Series, step_points


class ComparisonView(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self._comparison: Comparison | None = None

    def compose(self) -> ComposeResult:
        with TabbedContent():
            with TabPane("Figures"), VerticalScroll():
                yield Static(id="figures")
            with TabPane("What differs"), VerticalScroll():
                yield Static(id="differences")
            with TabPane("Step times"):
                yield Chart("Step time, ms", id="overlay")

    def show(self, results: list[Result]) -> None:
        self._comparison = comparison = Comparison(into_entries(results))
        figures, differences = self.query_one("#figures", Static), self.query_one("#differences", Static)
        if len(results) == 1:
            figures.update(draw_report(run_report(results[0])))
            differences.update("Mark two runs or more with space to see how they differ.")
        else:
            doubts = [plain(f"! {remark}", "yellow") for remark in remarks(comparison)]
            figures.update(Group(draw_table(_all_figures(comparison)), *doubts))
            table = comparison.differences()
            differences.update(draw_table(table) if table.rows else "The settings and the environment are the same.")
        self.draw_chart()

    def draw_chart(self) -> None:
        if comparison := self._comparison:
            series = [
                Series(row.name, step_points(row.run.step_ms), color)
                for row, color in zip(comparison.rows, cycle(SERIES_COLORS))
            ]
            self.query_one(Chart).show(series, max(len(one.points) for one in series))

    def next_tab(self) -> None:
        self.query_one(Tabs).action_next_tab()


def _all_figures(comparison: Comparison) -> Table:
    headline = headline_table(comparison).transposed()
    details = figure_table(comparison, [figure for figure in comparison.figures if not figure.headline])
    return Table(details.header, headline.rows + details.rows)
