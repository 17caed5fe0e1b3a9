"""Wires the screens to the runs."""

from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from tui.follower import Follower
from tui.screens.base import MainScreen
from tui.screens.history import HistoryScreen
from tui.screens.live import LiveScreen
from tui.screens.presets import PresetsScreen

_POLL_S = 0.2


class Dashboard(App[None]):
    TITLE = "vidbench"
    CSS_PATH = "dashboard.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "switch_mode('presets')", "Presets", show=False),
        Binding("2", "switch_mode('live')", "Live", show=False),
        Binding("3", "switch_mode('history')", "History", show=False),
        Binding("q", "quit", "Quit", tooltip="Close the dashboard. Runs go on."),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.follower = Follower()
        self.add_mode("presets", lambda: PresetsScreen(self.follower))
        self.add_mode("live", lambda: LiveScreen(self.follower))
        self.add_mode("history", lambda: HistoryScreen(self.follower))

    async def on_mount(self) -> None:
        self.follower.poll()
        await self.switch_mode("live" if self.follower.active else "presets")
        self.set_interval(_POLL_S, self._poll)

    def _poll(self) -> None:
        for ended in self.follower.poll():
            succeeded = ended.state.status == "ok"
            self.notify(
                f"{ended.preset}: {ended.state.status}",
                severity="information" if succeeded else "warning",
                markup=False,
            )
        if isinstance(self.screen, MainScreen) and self.screen.is_mounted:
            self.screen.refresh_runs()
