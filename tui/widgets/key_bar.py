"""The footer, with as many keys as fit."""

from typing import Any

from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Footer
from textual.widgets._footer import FooterKey

_ALWAYS_SHOWN = ("help", "quit")


class KeyBar(Footer):
    def __init__(self) -> None:
        super().__init__(compact=True, show_command_palette=False)
        self._listed: object = None

    def compose(self) -> ComposeResult:
        keys = [key for key in super().compose() if isinstance(key, FooterKey)]
        while sum(len(key.key_display) + len(key.description) + 3 for key in keys) > self.app.size.width:
            if not (spare := [key for key in keys if key.action not in _ALWAYS_SHOWN]):
                break
            keys.remove(spare[-1])
        return keys

    def on_resize(self) -> None:
        self.bindings_changed(self.screen)

    def bindings_changed(self, screen: Screen[Any]) -> None:
        """Textual's own builds all keys anew at each change of focus or screen, which delays the answer to a key."""
        listed = [(one.binding, one.enabled) for one in screen.active_bindings.values() if one.binding.show]
        if (listed, self.app.size.width) != self._listed and screen.app.app_focus:
            self._listed = listed, self.app.size.width
            super().bindings_changed(screen)
