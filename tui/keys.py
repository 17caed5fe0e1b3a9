"""The help page and the command palette, both built from the bindings that are really there."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.dom import DOMNode
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Input

_MOUSE = (
    "Arrows, page keys, home and end move. A click selects, a double click is enter, "
    "and a click at a row's left edge marks it."
)


def documented_bindings(screen: Screen[Any]) -> Iterator[tuple[DOMNode, dict[str, list[Binding]]]]:
    """Each part of the screen, with its bindings by action. A binding of vidbench's own has a tooltip."""
    for node in (*screen.query(Widget), screen, screen.app):
        by_action: dict[str, list[Binding]] = {}
        for _, binding in node._bindings:
            if binding.tooltip and not binding.system and not isinstance(node, Input):
                by_action.setdefault(binding.action, []).append(binding)
        if by_action:
            yield node, by_action


def help_page(app: App[Any]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="bold cyan", no_wrap=True)
    for node, by_action in documented_bindings(app.screen):
        title = "Everywhere" if node is app else getattr(node, "border_title", None) or "This screen"
        table.add_row("", Text(str(title), "bold underline"))
        for bindings in by_action.values():
            table.add_row(Text(" ".join(map(app.get_key_display, bindings))), Text(bindings[-1].tooltip))
        table.add_row()
    return Group(table, Text(_MOUSE, "dim"))


def commands(app: App[Any], screen: Screen[Any]) -> Iterator[SystemCommand]:
    """Only those that apply now."""
    for node, by_action in documented_bindings(screen):
        for action, (*_, binding) in by_action.items():
            name, _, _ = action.removeprefix("screen.").partition("(")
            if name != "command_palette" and (node is app or screen.check_action(name, ())):
                run = partial(app.run_action, action, node)
                yield SystemCommand(binding.tooltip, f"Key: {app.get_key_display(binding)}", run)
