"""A table of plain text that draws only the rows in view. Textual's own measures every row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from runner.results.text import printable

# Text, or text and its style.
Cell = str | tuple[str, str]

_GAP = 2
_MARK_CELLS = 3
_LEAST_CUT_CELLS = 6
_NARROW_BELOW = 100


@dataclass(frozen=True)
class Column:
    """It shows in a table of at least `from_width`. Text may be cut at `limit`. A number is never cut, but left out."""

    heading: str
    is_number: bool = False
    limit: int = 200
    from_width: int = 0
    # The limit in a table that is narrower than the dashboard's wide form.
    narrow_limit: int = 200


@dataclass(frozen=True)
class Row:
    """A row without a key is a heading, which the cursor passes over."""

    key: str | None
    cells: Sequence[Cell]
    mark: str = ""


class RowTable(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"row-table--cursor", "row-table--header", "row-table--heading"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Up", show=False, system=True),
        Binding("down,j", "move(1)", "Down", show=False, system=True),
        Binding("pageup", "page(-1)", "Page up", show=False, system=True),
        Binding("pagedown", "page(1)", "Page down", show=False, system=True),
        Binding("home", "page(-1_000_000)", "First", show=False, system=True),
        Binding("end", "page(1_000_000)", "Last", show=False, system=True),
    ]

    class Moved(Message):
        """The cursor is on another row."""

    @dataclass
    class HeaderClicked(Message):
        heading: str

    def __init__(self, *columns: Column, id: str | None = None, empty: str = "") -> None:
        super().__init__(id=id)
        self.columns, self.empty = columns, empty
        self._rows: list[Row] = []
        self._widths = [0] * len(columns)
        self._cursor = 0

    @property
    def current(self) -> str | None:
        """The key of the row under the cursor."""
        return self._rows[self._cursor].key if self._rows else None

    @property
    def keys(self) -> list[str]:
        return [row.key for row in self._rows if row.key is not None]

    def show(self, rows: list[Row]) -> None:
        """The cursor stays on its row, if that is still there."""
        if rows == self._rows:
            return
        current, self._rows = self.current, rows
        filled = [row.cells for row in rows if row.key is not None]
        self._widths = [
            min(max([len(column.heading), *(cell_len(_text(cells[index])) for cells in filled)]), column.limit)
            for index, column in enumerate(self.columns)
        ]
        self.virtual_size = Size(0, len(rows) + 1)
        place = next((index for index, row in enumerate(rows) if current and row.key == current), self._cursor)
        self._place_cursor(place, 1, current)

    def go_to(self, key: str) -> None:
        self._place_cursor(next((at for at, row in enumerate(self._rows) if row.key == key), 0), 1, self.current)

    def action_move(self, rows: int) -> None:
        self._place_cursor(self._cursor + rows, 1 if rows > 0 else -1, self.current)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 2, 1))

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        if offset.y == 0:
            starts = [column.heading for _, column, start, _ in self._placed_columns() if start <= offset.x]
            self.post_message(self.HeaderClicked(starts[-1] if starts else ""))
        elif (index := offset.y - 1 + self.scroll_offset.y) < len(self._rows) and self._rows[index].key:
            self._place_cursor(index, 1, self.current)
            if offset.x < _MARK_CELLS:
                self.app.simulate_key("space")
            elif event.chain == 2:
                self.app.simulate_key("enter")

    def render_line(self, y: int) -> Strip:
        base, index = self.rich_style, y - 1 + self.scroll_offset.y
        if not self._rows:
            segments = [Segment(f" {self.empty}" if y == 0 else "", base + Style(dim=True))]
        elif y == 0:
            base += self.get_component_rich_style("row-table--header", partial=True)
            segments = self._draw("", [column.heading for column in self.columns], base, styled=False)
        elif index >= len(self._rows):
            segments = []
        elif (row := self._rows[index]).key is None:
            heading = self.get_component_rich_style("row-table--heading")
            segments = [Segment(f" {printable(_text(row.cells[0]))}", heading)]
        elif index == self._cursor:
            base = self.get_component_rich_style("row-table--cursor")
            segments = self._draw(f"›{row.mark}", row.cells, base, styled=False)
        else:
            segments = self._draw(f" {row.mark}", row.cells, base, styled=True)
        return Strip(segments).adjust_cell_length(self.size.width, base)

    def _draw(self, mark: str, cells: Sequence[Cell], base: Style, styled: bool) -> list[Segment]:
        segments = [Segment(set_cell_size(mark, _MARK_CELLS), base + Style(bold=True))]
        for index, column, _, width in self._placed_columns():
            cell = cells[index]
            text = " ".join(printable(_text(cell)).replace("\t", " ").splitlines())
            text = set_cell_size(text, width - 1) + "…" if cell_len(text) > width else text
            style = base + Style.parse(cell[1]) if styled and isinstance(cell, tuple) else base
            segments += [Segment(text.rjust(width) if column.is_number else set_cell_size(text, width), style)]
            segments += [Segment(" " * _GAP, base)]
        return segments

    def _placed_columns(self) -> list[tuple[int, Column, int, int]]:
        """Each column in view, with its index, its first cell and its width."""
        placed, start, room = [], _MARK_CELLS, self.scrollable_content_region.width
        for index, (column, wanted) in enumerate(zip(self.columns, self._widths, strict=True)):
            if self.size.width < column.from_width or not wanted:
                continue
            wanted = min(wanted, column.narrow_limit) if self.size.width < _NARROW_BELOW else wanted
            width = min(wanted, room - start)
            if width < wanted and (column.is_number or width < _LEAST_CUT_CELLS):
                break
            placed.append((index, column, start, width))
            start += width + _GAP
        return placed

    def _place_cursor(self, wanted: int, direction: int, before: str | None) -> None:
        places = [index for index, row in enumerate(self._rows) if row.key is not None]
        self._cursor = min(places, key=lambda at: ((at - wanted) * direction < 0, abs(at - wanted)), default=0)
        self._scroll_to_cursor()
        self.refresh()
        if self.current != before:
            self.post_message(self.Moved())

    def _scroll_to_cursor(self) -> None:
        """With the row above it, which may be its heading."""
        if self.size.height > 1:
            top = max(min(self.scroll_offset.y, self._cursor - 1), self._cursor - self.size.height + 2, 0)
            self.scroll_to(y=top, animate=False, immediate=True, force=True)


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell[0]
