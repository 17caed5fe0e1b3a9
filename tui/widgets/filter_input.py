"""A line to type a filter in. It shows only while it has the focus or some text."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input


class FilterInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,down", "leave", "Keep filter", key_display="enter", system=True),
        Binding("escape", "drop", "Clear filter", system=True),
    ]

    def __init__(self, placeholder: str, filtered: Widget) -> None:
        super().__init__(placeholder=placeholder, compact=True, max_length=200)
        self._filtered = filtered
        self.display = False

    def open(self) -> None:
        self.display = True
        self.screen.set_focus(self)

    def matches(self, *texts: str) -> bool:
        """Whether each typed word is in one of the texts."""
        haystack = " ".join(texts).casefold()
        return all(word in haystack for word in self.value.casefold().split())

    def action_leave(self) -> None:
        self.screen.set_focus(self._filtered)
        self.display = bool(self.value)

    def action_drop(self) -> None:
        self.value = ""
        self.action_leave()

    def on_blur(self) -> None:
        self.display = bool(self.value) or self.screen.focused is self
