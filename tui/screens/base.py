"""What the three main screens share."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from runner.results.reports.usage import usage_code, why_not_to_use
from runner.results.store.folders import open_run
from runner.results.text import printable
from runner.supervisor.detached import start_detached
from runner.supervisor.queue import request_cancel
from runner.supervisor.rerun import plan_again
from runner.user_files import WouldReplace
from tui.model.followed_run import FollowedRun
from tui.model.workbench import Workbench
from tui.screens.dialogs import Confirm
from tui.widgets.deck import Deck
from tui.widgets.filter_input import FilterInput
from tui.widgets.key_bar import KeyBar
from tui.widgets.top_bar import TopBar
from vidbench.errors import Refusal, counted
from vidbench.settings.consent import NeedsConsent, agree_to


class MainScreen(Screen[None]):
    MODE: ClassVar[str]

    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self.bench = bench
        self._styled_for = ""

    def compose(self) -> ComposeResult:
        yield TopBar(self.MODE)
        yield from self.compose_body()
        yield KeyBar()

    def compose_body(self) -> ComposeResult:
        return ()

    def refresh_runs(self) -> None:
        """Called several times a second while the screen is in front."""
        self.query_one(TopBar).show(self.bench.follower.active)

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        # Restyling every widget slows a switch, and only a new theme calls for it.
        event.refresh_styles, self._styled_for = self._styled_for != self.app.theme, self.app.theme
        self.call_after_refresh(self.refresh_runs)

    def action_filter(self) -> None:
        self.query_one(FilterInput).open()

    def tell(self, news: str) -> None:
        self.notify(printable(news), markup=False)

    def complain(self, problem: object) -> None:
        self.notify(printable(str(problem)), severity="error", timeout=10, markup=False)

    @contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """A refusal ends the block, and becomes a complaint."""
        try:
            yield
        except Refusal as refusal:
            self.complain(refusal)

    async def confirm(self, question: str) -> bool:
        return await self.app.push_screen_wait(Confirm(question)) is True

    async def write_file(self, write: Callable[[bool], None]) -> bool:
        """Gives `write` whether to force it, which is only after a yes. Says if the file was written."""
        with self.showing_refusals():
            try:
                await asyncio.to_thread(write, False)
            except WouldReplace as refusal:
                if not await self.confirm(f"{refusal.loss} Replace it?"):
                    return False
                await asyncio.to_thread(write, True)
            return True
        return False

    def copy(self, text: str, what: str) -> None:
        self.app.copy_to_clipboard(text)
        self.tell(f"Sent {what} to the terminal's clipboard.")

    def copy_usage(self, folder: Path) -> None:
        with self.showing_refusals():
            run = open_run(folder)
            if obstacle := why_not_to_use(run):
                self.tell(f"{run.name} has no code to copy. {obstacle}")
            else:
                self.copy(usage_code(run), f"the Python that applies {run.name}")

    def stop_run(self, run: FollowedRun | None) -> None:
        if run is None or run.state.finished:
            self.tell("This run is not going on.")
        elif run.state.status == "queued":
            request_cancel(run.folder.name)
        else:
            question = Confirm(f"Stop {run.name}? What it has measured is kept.")
            self.app.push_screen(question, lambda yes: request_cancel(run.folder.name) if yes else None)

    @work
    async def run_again(self, folder: Path) -> None:
        def start() -> list[Path]:
            """In one thread, which goes on to its end even if the user quits."""
            return start_detached([plan_again(open_run(folder), self.bench.machine())])

        with self.showing_refusals():
            try:
                self.show_queued(await asyncio.to_thread(start))
            except NeedsConsent as needed:
                if await self.confirm(f"{needed.code.question}\nRun that code?"):
                    agree_to(needed.code)
                    self.show_queued(await asyncio.to_thread(start))

    def show_queued(self, folders: list[Path]) -> None:
        """Goes to the live screen only for a run that starts now, so that several can be queued in a row."""
        was_idle = all(run.folder in folders for run in self.bench.follower.active)
        self.bench.follower.expect(folders)
        if was_idle and self.is_current and self.app.screen is self:
            self.app.switch_mode("live")
        else:
            self.tell(f"Queued {counted(len(folders), 'run')}.")


class DeckScreen(MainScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right_square_bracket", "turn(1)", "Panel", tooltip="Go to the next panel"),
        Binding("left_square_bracket", "turn(-1)", "Back", tooltip="Go to the panel before", show=False),
        Binding("z", "zoom", "Zoom", tooltip="Give one panel the whole screen, or take it back"),
    ]

    def action_turn(self, places: int) -> None:
        self.query_one(Deck).turn(places)
        self.call_after_refresh(self.refresh_runs)

    def action_open_tab(self, name: str) -> None:
        self.query_one(Deck).action_open(name)
        self.call_after_refresh(self.refresh_runs)

    def action_zoom(self) -> None:
        deck = self.query_one(Deck)
        for neighbour in self.query(".beside-deck"):
            neighbour.display = deck.zoomed
        deck.toggle_zoom()
        self.call_after_refresh(self.refresh_runs)
