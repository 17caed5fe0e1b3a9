"""A line chart that starts at zero, with its legend in the border."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.color import Color
from textual.content import Content
from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from runner.results.text import printable

SERIES_COLORS = ("primary", "accent", "success", "error", "secondary", "foreground")
_MAX_POINTS = 400


@dataclass(frozen=True)
class Series:
    """`color` names a colour of the theme. With a `marker`, the points are drawn as that character, unjoined."""

    label: str
    points: Sequence[tuple[float, float]]
    color: str
    marker: str = ""


class Chart(PlotWidget, can_focus=False, inherit_bindings=False):
    def __init__(self, title: str, id: str) -> None:
        super().__init__(id=id, allow_pan_and_zoom=False)
        self.border_title = title
        self._drawn: object = None

    def on_mount(self) -> None:
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 7

    def show(self, series: list[Series], x_max: float) -> None:
        series = [one for one in series if one.points]
        request = (series, x_max, self.app.theme, self.size)
        if request == self._drawn or not self.size.area:
            return
        self._drawn = request
        y_max = max((y for one in series for _, y in one.points), default=0) * 1.15 or 1
        self.clear()
        self.set_xlimits(0, max(x_max, 1))
        self.set_ylimits(0, y_max)
        ticks = NumericAxisFormatter()
        self.set_xticks([x for x in ticks.get_ticks(0, max(x_max, 5)) if x <= max(x_max, 1)])
        heights = [y for y in ticks.get_ticks(0, y_max) if y <= y_max]
        self.set_yticks(heights[:: 1 + 2 * len(heights) // max(self.size.height - 2, 1)])
        for one in series:
            self._draw(one)
        self.border_subtitle = Content("  ").join(
            Content.styled(f"{one.marker or '━'} {printable(one.label)}", f"${one.color}") for one in series
        )

    def _draw(self, series: Series) -> None:
        xs, ys = zip(*_thinned(series.points), strict=True)
        color = Color.parse(self.app.theme_variables[series.color]).rich_color.name
        if series.marker or len(xs) == 1:
            self.scatter(xs, ys, marker=series.marker or "•", marker_style=f"bold {color}")
        else:
            self.plot(xs, ys, line_style=color, hires_mode=HiResMode.BRAILLE)


def _thinned(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Keeps the highest point of each stretch, because a spike is what one looks for."""
    stride = len(points) // _MAX_POINTS + 1
    return [max(points[start : start + stride], key=lambda point: point[1]) for start in range(0, len(points), stride)]


def step_points(step_ms: list[list[float]]) -> list[tuple[float, float]]:
    """All repeats end to end, counting steps from 1."""
    return list(enumerate((ms for repeat in step_ms for ms in repeat), start=1))
