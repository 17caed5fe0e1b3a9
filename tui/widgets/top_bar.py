"""The line above every screen: where you are, and what is running."""

from textual.containers import Horizontal
from textual.widgets import Static

from runner.results.reports.progress import progress
from runner.results.reports.terminal import plain
from runner.results.text import clock
from tui.model.followed_run import FollowedRun
from tui.widgets.text_panel import TextPanel

MODES = ("presets", "live", "history")


class ModeTab(Static):
    def __init__(self, mode: str, current: bool) -> None:
        super().__init__(f"{MODES.index(mode) + 1} {mode.title()}", classes="-current" if current else "")
        self._mode = mode

    def on_click(self) -> None:
        self.app.switch_mode(self._mode)


class TopBar(Horizontal):
    def __init__(self, mode: str) -> None:
        tabs = [ModeTab(one, one == mode) for one in MODES]
        super().__init__(Static("vidbench", id="brand"), *tabs, TextPanel(id="now"))

    def show(self, active: list[FollowedRun]) -> None:
        parts = []
        if active:
            now = progress(active[0].state)
            done = f"{now.steps_done}/{now.steps_total}" if now.steps_total else f"{now.share_done:.0%}"
            parts = ([active[0].name] if self.size.width >= 100 else []) + [done]
            if now.seconds_left:
                parts.append(f"{clock(now.seconds_left)} left")
            if len(active) > 1:
                parts.append(f"{len(active) - 1} queued")
        self.query_one(TextPanel).show(plain("  ".join(parts)))
