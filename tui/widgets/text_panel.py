"""Panels of text."""

from rich.console import RenderableType
from rich.text import Text
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from runner.results.text import printable


class TextPanel(Static):
    """It can be given the same text many times a second, and lays the screen out anew only if its height changes."""

    def show(self, text: Text) -> None:
        if text != self.content:
            lines = text.plain.split("\n")
            wraps = not text.no_wrap and max(map(len, lines)) > self.size.width
            self.update(text, layout=wraps or len(lines) != self.size.height)


class ScrollPanel(VerticalScroll):
    def __init__(self, content: RenderableType = "", id: str | None = None) -> None:
        self._body = Static(content, markup=False)
        super().__init__(self._body, id=id)

    def show(self, content: RenderableType) -> None:
        if content != self._body.content:
            self._body.update(content)


def unwrapped(lines: list[Text]) -> Text:
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def set_title(widget: Widget, title: str | Content) -> None:
    """A border's title is markup if it is a string."""
    content = Content(printable(title)) if isinstance(title, str) else title
    if widget.border_title != content.markup:
        widget.border_title = content


def set_subtitle(widget: Widget, subtitle: str) -> None:
    content = Content(printable(subtitle))
    if (widget.border_subtitle or "") != content.markup:
        widget.border_subtitle = content


def bar(share: float, width: int) -> str:
    filled = round(min(max(share, 0), 1) * width)
    return "━" * filled + "┄" * (width - filled)
