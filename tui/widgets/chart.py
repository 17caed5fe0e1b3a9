"""A line chart that starts at zero, with its legend in the border."""

import time
from dataclasses import dataclass

from textual.color import Color
from textual.content import Content
from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from runner.results.text import printable
from tui.model.digest import peaks

SERIES_COLORS = ("primary", "accent", "success", "error", "secondary", "foreground")


@dataclass(frozen=True)
class Series:
    """`color` names a colour of the theme. `letter` ends the line, or if it is not `joined`, marks each point."""

    label: str
    points: list[tuple[float, float]]
    color: str
    letter: str = ""
    joined: bool = True


class Chart(PlotWidget, inherit_bindings=False):
    """Drawing is the dearest thing that the dashboard does, so new points wait until `least_interval_s` has passed."""

    def __init__(self, id: str, least_interval_s: float = 0) -> None:
        super().__init__(id=id, allow_pan_and_zoom=False)
        self._least_interval_s = least_interval_s
        self._drawn: object = None
        self._setting: object = None
        self._drawn_at = 0.0

    def on_mount(self) -> None:
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 7

    def show(self, series: list[Series], x_max: float, unit: str) -> None:
        if not self.display or not self.size.area:
            return
        series = [one for one in series if one.points]
        setting = ([one.label for one in series], self.app.theme, self.size)
        is_due = time.monotonic() - self._drawn_at >= self._least_interval_s and (series, x_max) != self._drawn
        if setting == self._setting and not is_due:
            return
        self._drawn, self._setting, self._drawn_at = (series, x_max), setting, time.monotonic()
        self.clear()
        self._set_axes(max(x_max, 1), max((y for one in series for _, y in one.points), default=0) * 1.15 or 1)
        for one in series:
            self._draw(one)
        legend = [Content.styled(f"{one.letter or '━'} {printable(one.label)}", f"${one.color}") for one in series]
        self.border_subtitle = Content("  ").join([Content(unit), *legend] if series else [Content("no data yet")])

    def _set_axes(self, x_max: float, y_max: float) -> None:
        self.set_xlimits(0, x_max)
        self.set_ylimits(0, y_max)
        ticks = NumericAxisFormatter()
        places = [x for x in ticks.get_ticks(0, max(x_max, 5)) if x <= x_max]
        self.set_xticks(places[:: 1 + 6 * len(places) // max(self.size.width - 7, 1)])
        heights = [y for y in ticks.get_ticks(0, y_max) if y <= y_max]
        self.set_yticks(heights[:: 1 + 3 * len(heights) // max(2 * self.size.height - 4, 1)])

    def _draw(self, series: Series) -> None:
        xs, ys = zip(*peaks(series.points, self.size.width), strict=True)
        color = Color.parse(self.app.theme_variables[series.color]).rich_color.name
        if series.joined and len(xs) > 1:
            self.plot(xs, ys, line_style=color, hires_mode=HiResMode.BRAILLE)
        if series.letter or len(xs) == 1:
            marked = slice(-1, None) if series.joined else slice(None)
            self.scatter(xs[marked], ys[marked], marker=series.letter or "•", marker_style=f"bold {color}")


def step_points(step_ms: list[list[float]]) -> list[tuple[float, float]]:
    """All repeats end to end, counting steps from 1."""
    return list(enumerate((ms for repeat in step_ms for ms in repeat), start=1))
