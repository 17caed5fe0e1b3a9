"""A table of plain text whose cursor stays on its row when the rows change."""

from collections.abc import Sequence

from rich.text import Text
from textual.widgets import DataTable

Rows = dict[str, Sequence[Text]]


class RowTable(DataTable[Text]):
    def __init__(self, *headings: str, id: str) -> None:
        super().__init__(id=id, cursor_type="row")
        self._headings = headings
        self._shown: Rows = {}

    def on_mount(self) -> None:
        for heading in self._headings:
            self.add_column(heading, key=heading)

    @property
    def current(self) -> str | None:
        """The key of the row under the cursor."""
        return next(iter(list(self._shown)[self.cursor_row : self.cursor_row + 1]), None)

    def show(self, rows: Rows) -> None:
        if list(rows) == list(self._shown):
            for key, cells in rows.items():
                for heading, cell, before in zip(self._headings, cells, self._shown[key], strict=True):
                    if cell != before:
                        self.update_cell(key, heading, cell, update_width=True)
            self._shown = rows
            return
        current, position = self.current, self.cursor_row
        self._shown = rows
        self.clear()
        for key, cells in rows.items():
            self.add_row(*cells, key=key)
        self.move_cursor(row=list(rows).index(current) if current in rows else position)
