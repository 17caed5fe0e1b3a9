"""Many lines of text, of which only those in view are drawn. It follows the end until the user scrolls away."""

from collections.abc import Sequence

from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from runner.results.text import printable


class LinePane(ScrollView, can_focus=True):
    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._lines: Sequence[str] = ()

    @property
    def is_following(self) -> bool:
        return self.scroll_offset.y >= self.max_scroll_y

    def show_lines(self, lines: Sequence[str], width: int = 0, follow: bool = False) -> None:
        follow = follow or self.is_following
        self._lines = lines
        self.virtual_size = Size(width, len(lines))
        if follow:
            self.scroll_to(y=self.max_scroll_y, animate=False, immediate=True, force=True)
        self.refresh()

    def decorate(self, line: Text, index: int) -> None:
        """Styles a line that is about to be drawn."""

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        if top + y >= len(self._lines):
            return Strip.blank(self.size.width, self.rich_style)
        line = Text(printable(self._lines[top + y].expandtabs()), end="")
        self.decorate(line, top + y)
        strip = Strip(line.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(left, left + self.size.width, self.rich_style)
