"""Panels that stand side by side where there is room, and take turns as tabs where there is not."""

from collections.abc import Collection

from textual import events
from textual.containers import Container
from textual.content import Content
from textual.widget import Widget

from tui.widgets.text_panel import set_title

WIDE, TALL = 110, 34


class Deck(Container):
    """With room, the `pinned` panels are always in view. The tabs are in the border of the panel in front."""

    def __init__(self, panels: dict[str, Widget], pinned: Collection[str], id: str) -> None:
        super().__init__(*panels.values(), id=id)
        self._panels, self._pinned = panels, pinned
        self._absent: Collection[str] = ()
        self._current = next(iter(panels))
        self._front = self._chosen_tab = self._current
        self.zoomed = False

    def on_mount(self) -> None:
        self._show_panels()

    def on_resize(self) -> None:
        self._show_panels()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        for name, panel in self._panels.items():
            if panel in event.widget.ancestors_with_self and panel.display:
                self._current = name

    def leave_out(self, names: Collection[str]) -> None:
        if names != self._absent:
            self._absent = names
            self._show_panels()

    def turn(self, places: int) -> None:
        names = self._tabs() or self._present()
        here = self._current if self._current in names else self._front
        self.action_open(names[(names.index(here) + places) % len(names)] if here in names else names[0])

    def action_open(self, name: str) -> None:
        had_focus = self.has_focus_within or self.screen.focused is None
        self._current = self._chosen_tab = name
        self._show_panels()
        if had_focus:
            self._panels[name].focus()

    def toggle_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self._show_panels()
        if self.zoomed:
            self._panels[self._front].focus()

    def _show_panels(self) -> None:
        tabs = self._tabs()
        self._front = next((name for name in (self._current, self._chosen_tab, *tabs) if name in tabs), "")
        self.set_class(self._is_roomy(), "-roomy")
        for name, panel in self._panels.items():
            panel.display = name == self._front or name not in (*tabs, *self._absent)
            set_title(panel, Content(" ").join(map(self._tab, tabs)) if name == self._front else name)

    def _is_roomy(self) -> bool:
        return not self.zoomed and self.app.size.width >= WIDE and self.app.size.height >= TALL

    def _present(self) -> list[str]:
        return [name for name in self._panels if name not in self._absent]

    def _tabs(self) -> list[str]:
        return [name for name in self._present() if not (self._is_roomy() and name in self._pinned)]

    def _tab(self, name: str) -> Content:
        if name == self._front:
            return Content.styled(f"[{name}]", "bold $text-primary")
        return Content.from_markup(f"[not bold][@click=screen.open_tab('{name}')]{name}[/][/]")
