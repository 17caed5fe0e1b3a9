"""Rows of text under a header."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]

    def transposed(self) -> "Table":
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table(header, rows)

    def without_empty_columns(self) -> "Table":
        return self.columns([index for index in range(len(self.header)) if any(row[index] for row in self.rows)])

    def columns(self, kept: list[int]) -> "Table":
        return Table([self.header[index] for index in kept], [[row[index] for index in kept] for row in self.rows])
