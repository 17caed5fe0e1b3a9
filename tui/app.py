"""Wires the screens to the runs."""

import asyncio
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

from rich.terminal_theme import TerminalTheme
from textual import work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from runner.preflight.machine import Machine
from runner.results.text import printable
from tui import keys
from tui.model.preferences import Preferences, load_preferences, save_preferences
from tui.model.workbench import Workbench
from tui.screens.base import MainScreen
from tui.screens.dialogs import Reader
from tui.widgets.deck import TALL, WIDE
from tui.widgets.top_bar import MODES

_POLL_S = 0.25
# Darker than Textual's, whose yellow is hard to read on a light background.
_LIGHT_INKS = TerminalTheme(
    (247, 247, 247),
    (0, 0, 0),
    [(0, 0, 0), (170, 30, 30), (30, 110, 20), (140, 85, 0), (30, 70, 180), (120, 50, 150), (0, 100, 130), (90, 90, 90)],
)


class Dashboard(App[None]):
    TITLE = "vidbench"
    CSS_PATH = "dashboard.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (WIDE, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (TALL, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "switch_mode('presets')", "Presets", tooltip="Go to the presets and the queue", show=False),
        Binding("2", "switch_mode('live')", "Live", tooltip="Go to the live run", show=False),
        Binding("3", "switch_mode('history')", "History", tooltip="Go to the history", show=False),
        Binding("T", "toggle_theme", "Theme", tooltip="Switch between light and dark", show=False),
        Binding("ctrl+p", "command_palette", "Commands", tooltip="Open the command palette", priority=True),
        Binding("question_mark", "help", "Help", tooltip="List the keys of this screen"),
        Binding("q", "quit", "Quit", tooltip="Close the dashboard. Runs go on."),
    ]

    def __init__(self, machine: Machine | None = None) -> None:
        super().__init__()
        self.bench = Workbench(machine)
        self.ansi_theme_light = _LIGHT_INKS
        self.animation_level = "none"  # Over SSH an animation is only traffic.
        if (theme := load_preferences().theme) in self.available_themes:
            self.theme = theme
        for mode in MODES:
            self.add_mode(mode, partial(self._make_screen, mode))

    def _make_screen(self, mode: str) -> Screen[None]:
        """Imported when it is first opened, because numpy and PIL would delay the first paint."""
        screen: MainScreen = getattr(import_module(f"tui.screens.{mode}"), f"{mode.title()}Screen")(self.bench)
        return screen

    async def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, lambda theme: save_preferences(Preferences(theme.name)))
        self.bench.follower.poll()
        await self.switch_mode("live" if self.bench.follower.active else "presets")
        self.set_interval(_POLL_S, self._poll)

    def _poll(self) -> None:
        for ended in self.bench.follower.poll():
            is_in_view = self.current_mode == "live" and ended is self.bench.follower.shown
            if ended.state.started_at and not is_in_view:
                severity: Any = "error" if ended.state.status == "failed" else "information"
                self.notify(printable(f"{ended.name}: {ended.state.status}"), severity=severity, markup=False)
        if self.bench.claim_listing():
            self._list_runs()
        self._refresh_screen()

    @work(group="listing")
    async def _list_runs(self) -> None:
        await asyncio.to_thread(self.bench.list_runs)
        self._refresh_screen()

    def _refresh_screen(self) -> None:
        """The main screen stays live under a dialog."""
        if not self.is_running:  # The screens are being taken apart.
            return
        for screen in self.screen_stack:
            if isinstance(screen, MainScreen) and screen.is_mounted and screen.children:
                screen.refresh_runs()
                if screen is not self.screen:  # After a batch of updates, Textual wakes only the top screen.
                    screen.check_idle()

    def delay_update(self, delay: float = 0.05) -> None:
        """Textual holds each switch of screens back by 50 ms, which is half of what a key may take."""
        super().delay_update(min(delay, 0.01))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield from keys.commands(self, screen)
        yield SystemCommand("Choose a theme", "", self.search_themes)

    def action_help(self) -> None:
        self.push_screen(Reader("Keys", keys.help_page(self)))

    def action_toggle_theme(self) -> None:
        self.theme = "textual-light" if self.current_theme.dark else "textual-dark"
