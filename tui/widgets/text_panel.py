"""A panel of text that is cheap to refresh."""

from rich.text import Text
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from runner.results.text import printable


class TextPanel(Static):
    """Redraws only when its text changes, so that it can be given the same text many times a second."""

    def show(self, text: Text) -> None:
        if text != self.content:
            self.update(text)


def set_title(widget: Widget, title: str) -> None:
    """A border's title is markup if it is a string."""
    content = Content(printable(title))
    if widget.border_title != content.markup:
        widget.border_title = content
