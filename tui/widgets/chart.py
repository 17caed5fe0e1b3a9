"""A line chart, with its unit and legend in the border."""

from functools import cache

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.content import Content
from textual.strip import Strip
from textual.widget import Widget

from runner.results.text import printable
from tui.widgets.plot import AXIS, Series, Span, plot

SERIES_COLORS = ("primary", "accent", "success", "error", "secondary", "warning")
_DIM = Style(dim=True)


class Chart(Widget, can_focus=True):
    def __init__(self, id: str, x_unit: str = "") -> None:
        super().__init__(id=id)
        self._x_unit = x_unit
        self._series: list[Series] = []
        self._x_max = 1.0
        self._lines: list[list[Span]] = []
        self._legend = Content()

    def show(self, series: list[Series], x_max: float, unit: str) -> None:
        if not self.display:
            return
        series = [one for one in series if one.points]
        keys = [Content.styled(f"{one.letter or '━'} {printable(one.label)}", f"$text-{one.color}") for one in series]
        legend = Content("  ").join([Content(unit), *keys]) if series else Content("no data yet")
        if legend != self._legend:
            self.border_subtitle = self._legend = legend
        if (series, x_max) != (self._series, self._x_max):
            self._series, self._x_max = series, x_max
            self.on_resize()

    def on_resize(self) -> None:
        before, self._lines = self._lines, plot(self._series, self._x_max, self._x_unit, *self.size)
        if self._lines != before:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        spans = self._lines[y] if y < len(self._lines) else []
        base, theme = self.rich_style, self.app.theme_variables
        segments = [
            Segment(text, base + (_DIM if color == AXIS else _ink(theme[f"text-{color}"]))) for text, color in spans
        ]
        return Strip(segments).adjust_cell_length(self.size.width, base)


@cache
def _ink(color: str) -> Style:
    return Style(color=Color.parse(color).rich_color, bold=True)


def step_points(step_ms: list[list[float]]) -> list[tuple[float, float]]:
    """All repeats end to end, counting steps from 1."""
    return list(enumerate((ms for repeat in step_ms for ms in repeat), start=1))
