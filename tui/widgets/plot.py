"""Lays series out as lines of text, with braille dots for the curves and axes that start at zero."""

import math
from dataclasses import dataclass
from itertools import groupby, pairwise

from tui.model.digest import peaks

# Text, and the name of its colour.
Span = tuple[str, str]

AXIS = "axis"
_BRAILLE = 0x2800
# The bit of each dot in a cell, by row and column.
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
_HEADROOM = 1.02
_CELLS_A_TICK = 9


@dataclass(frozen=True)
class Series:
    """`color` names a colour of the theme. `letter` ends the line, or if it is not `joined`, marks each point."""

    label: str
    points: list[tuple[float, float]]
    color: str
    letter: str = ""
    joined: bool = True


def plot(series: list[Series], x_max: float, x_unit: str, width: int, height: int) -> list[list[Span]]:
    """Later series are drawn over earlier ones."""
    x_max = max(x_max, 1)
    y_max = max((y for one in series for _, y in one.points), default=0) * _HEADROOM or 1
    if not series or (rows := height - 1) < 1:
        return []
    per_row, rows_a_tick = _vertical_scale(y_max, rows)
    labels = {rows - 1 - up: _label(up * per_row) for up in range(0, rows, rows_a_tick)}
    margin = max(map(len, labels.values()))
    if (columns := width - margin - 1) < 2:
        return []

    def dot(x: float, y: float) -> tuple[int, int]:
        return round(min(x / x_max, 1) * (2 * columns - 1)), 4 * rows - 2 - round(4 * max(y, 0) / per_row)

    cells: list[list[Span]] = [[(" ", AXIS)] * columns for _ in range(rows)]
    dots = [[dot(*point) for point in peaks(one.points, 2 * columns)] for one in series]
    for one, places in zip(series, dots, strict=True):
        if one.joined:
            _draw_line(cells, places, one.color)
    for one, places in zip(series, dots, strict=True):
        _draw_letters(cells, places[-1:] if one.joined else places, one)
    lines = [
        [(f"{labels.get(row, ''):>{margin}}{'┤' if row in labels else '│'}", AXIS), *_joined(cells[row])]
        for row in range(rows)
    ]
    return [*lines, [(" " * margin + _x_axis(x_max, x_unit, columns), AXIS)]]


def _draw_line(cells: list[list[Span]], places: list[tuple[int, int]], color: str) -> None:
    bits: dict[tuple[int, int], int] = {}
    for (x0, y0), (x1, y1) in pairwise([*places[:1], *places]):
        length = max(abs(x1 - x0), abs(y1 - y0), 1)
        for along in range(1, length + 1):
            x, y = round(x0 + (x1 - x0) * along / length), round(y0 + (y1 - y0) * along / length)
            bits[y // 4, x // 2] = bits.get((y // 4, x // 2), 0) | _DOTS[y % 4][x % 2]
    for (row, column), pattern in bits.items():
        cells[row][column] = chr(_BRAILLE + pattern), color


def _draw_letters(cells: list[list[Span]], places: list[tuple[int, int]], series: Series) -> None:
    """Lines that end in one cell get their letters side by side."""
    for x, y in places if series.letter or len(series.points) == 1 else []:
        row, column = cells[y // 4], x // 2
        while series.joined and column and row[column][0].isalpha():
            column -= 1
        row[column] = series.letter or "•", series.color


def _joined(cells: list[Span]) -> list[Span]:
    return [("".join(text for text, _ in run), color) for color, run in groupby(cells, key=lambda cell: cell[1])]


def _x_axis(x_max: float, unit: str, columns: int) -> str:
    axis = "─" * columns
    step = round(_round_up(max(x_max * _CELLS_A_TICK / columns, 1)))
    for x in range(step, int(x_max) + 1, step):
        text = _label(x) + unit
        start = min(round(x / x_max * (columns - 1)) - len(text) // 2, columns - len(text))
        axis = axis[:start] + text + axis[start + len(text) :] if start >= 0 else axis
    return "└" + axis


def _vertical_scale(y_max: float, rows: int) -> tuple[float, int]:
    """The value of a row, and the rows between labels: the tightest fit whose round labels fall on whole rows."""
    spacings = range(2, 6) if rows > 6 else range(1, max(rows // 2, 1) + 1)
    return min((_round_up(y_max * apart / (rows - 0.5)) / apart, apart) for apart in spacings)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value)


def _label(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
