"""The latest search of `tune`: live while it goes on, and with its report once it has ended."""

from typing import ClassVar

from rich.console import Group, RenderableType
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from runner.results.reports.terminal import plain
from runner.results.text import clock, number
from runner.tuning.live import LiveSearch, Point, latest_search
from tui.widgets.chart import Chart
from tui.widgets.plot import Series
from tui.widgets.text_panel import ScrollPanel, set_title

# Where the exact candidates are drawn.
_HIGHEST_DB = 60


class SearchScreen(ModalScreen[None]):
    AUTO_FOCUS = "#search-text"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,enter", "dismiss", "Close")]

    def __init__(self) -> None:
        super().__init__()
        self._chart, self._text = Chart("search-chart", "%"), ScrollPanel(id="search-text")
        self._shown_report = ""

    def compose(self) -> ComposeResult:
        set_title(self._chart, "Speed against quality")
        set_title(self._text, "The last search")
        self._text.border_subtitle = "[@click=screen.dismiss]esc closes[/]"
        yield from (self._chart, self._text)

    def on_mount(self) -> None:
        self.call_after_refresh(self._draw)
        self.set_interval(1, self._draw)

    def _draw(self) -> None:
        if (search := latest_search()) is None:
            self._text.show(plain("No search has been started here. f starts one."))
            return
        fastest = 110 * max((point.speedup for point in search.points), default=1)
        self._chart.show(_series(search, fastest), fastest, "dB, by speed")
        if not search.report or search.report != self._shown_report:
            self._shown_report = search.report
            self._text.show(_words(search))


def _series(search: LiveSearch, fastest: float) -> list[Series]:
    def places(points: list[Point]) -> list[tuple[float, float]]:
        return [
            (100 * one.speedup, _HIGHEST_DB if one.psnr_db is None else min(one.psnr_db, _HIGHEST_DB)) for one in points
        ]

    limit = [] if search.min_psnr_db is None else [(0.0, search.min_psnr_db), (fastest, search.min_psnr_db)]
    return [
        Series("limit", limit, "accent"),
        Series("misses", places([one for one in search.points if not one.meets_the_limits]), "error", "x", False),
        Series("meets", places([one for one in search.points if one.meets_the_limits]), "primary", "o", False),
        Series("best", places([one for one in search.points if one.is_best]), "success", "★", False),
    ]


def _words(search: LiveSearch) -> RenderableType:
    if search.report:
        from rich.markdown import Markdown  # Late, because it is slow to import.

        return Markdown(search.report)
    when = "Waiting to start" if search.running_since is None else "Now"
    state = f"{clock(search.seconds_left)} of the budget left. {when}: {search.activity}."
    best = next((_described(point) for point in search.points if point.is_best), "none has run in full")
    return Group(
        plain(f"Tuning {search.preset}. {'It was killed. --resume goes on.' if search.was_killed else state}"),
        plain(f"The best so far: {best}", "bold"),
        *(plain(_described(one), "" if one.meets_the_limits else "dim") for one in reversed(search.points)),
    )


def _described(point: Point) -> str:
    quality = "" if point.psnr_db is None else f", {number(point.psnr_db)} dB"
    return f"{point.name}, {point.speedup:.2f}×{quality}"
