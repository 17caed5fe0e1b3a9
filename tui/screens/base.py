"""What the three main screens share."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Footer

from tui.follower import Follower
from tui.widgets.top_bar import TopBar


class MainScreen(Screen[None]):
    MODE: ClassVar[str]

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self.follower = follower

    def compose(self) -> ComposeResult:
        yield TopBar(self.MODE)
        yield from self.compose_body()
        yield Footer(compact=True)

    def compose_body(self) -> ComposeResult:
        return ()

    def refresh_runs(self) -> None:
        """Called several times a second while the screen is in front."""
        self.query_one(TopBar).show(self.follower.active)

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self.refresh_runs)

    def complain(self, problem: object) -> None:
        self.notify(str(problem), severity="error", timeout=10, markup=False)
