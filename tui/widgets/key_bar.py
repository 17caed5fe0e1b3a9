"""The footer of keys."""

from typing import Any

from textual.screen import Screen
from textual.widgets import Footer


class KeyBar(Footer):
    """Textual's own builds all its keys anew at each change of focus or screen, which delays the answer to a key."""

    def __init__(self) -> None:
        super().__init__(compact=True, show_command_palette=False)
        self._listed: object = None

    def bindings_changed(self, screen: Screen[Any]) -> None:
        keys = [(one.binding, one.enabled) for one in screen.active_bindings.values() if one.binding.show]
        if keys != self._listed and screen.app.app_focus:
            self._listed = keys
            super().bindings_changed(screen)
