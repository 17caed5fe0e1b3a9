"""One run as it happens, or as it happened."""

import asyncio
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widget import Widget
from textual.widgets import Input, Static

from runner.results.reports.progress import progress
from runner.results.reports.run_report import run_report
from runner.results.reports.terminal import draw_report, plain
from runner.results.store.folders import LOG, open_run
from runner.results.store.result import Result
from tui.model.baseline import find_baseline
from tui.model.followed_run import FollowedRun, Replay
from tui.model.workbench import Workbench
from tui.screens.base import DeckScreen
from tui.screens.dialogs import Reader
from tui.widgets.chart import Chart
from tui.widgets.deck import Deck
from tui.widgets.filter_input import FilterInput
from tui.widgets.live.device_panel import DevicePanel
from tui.widgets.live.event_pane import EventPane, event_line
from tui.widgets.live.log_pane import LogPane
from tui.widgets.live.rank_panel import RankPanel
from tui.widgets.live.run_status import RunStatus
from tui.widgets.live.series import memory_series, step_series, waiting_series
from tui.widgets.text_panel import TextPanel, unwrapped
from vidbench.errors import Refusal

_REPLAY_ACTIONS = ("pause", "speed", "seek")
_SEEK_SHARE = 0.1


class LiveScreen(DeckScreen):
    MODE = "live"
    AUTO_FOCUS = "#steps"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("x", "stop", "Stop", tooltip="Stop this run, and keep what it has measured"),
        Binding("p", "pause", "Pause", tooltip="Pause the replay, or go on"),
        Binding("plus", "speed(1)", "Faster", tooltip="Replay faster"),
        Binding("minus", "speed(-1)", "Slower", tooltip="Replay slower"),
        Binding("full_stop", "seek(1)", "Skip", tooltip="Skip a tenth of the replay"),
        Binding("comma", "seek(-1)", "Rewind", tooltip="Go back a tenth of the replay"),
        Binding("n", "next_run", "Next run", tooltip="Show the next running or queued run"),
        Binding("i", "report", "Report", tooltip="Read the run's report, with its warnings"),
        Binding("Y", "copy_code", "Code", tooltip="Copy the Python that applies this run's settings", show=False),
        Binding("r", "again", "Again", tooltip="Run this again with the same settings"),
        Binding("slash", "filter", "Search", tooltip="Search the whole log"),
        Binding("escape", "back", "Back", tooltip="End the search, the zoom or the replay", show=False),
    ]

    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self._status, self._devices = RunStatus(classes="beside-deck"), DevicePanel(classes="beside-deck")
        self._last_event = TextPanel(id="last-event")
        self._steps, self._memory = Chart("steps"), Chart("memory", x_unit=" s")
        self._ranks, self._events, self._log = RankPanel(id="ranks"), EventPane(), LogPane()
        panels: dict[str, Widget] = {"Step time": self._steps, "Memory": self._memory, "Ranks": self._ranks}
        panels |= {"Events": self._events, "Log": self._log}
        self._deck = Deck(panels, pinned=panels, id="live-deck")
        self._baseline: Result | None = None
        self._shown: FollowedRun | None = None
        self._shown_for: object = None

    def compose_body(self) -> ComposeResult:
        yield Static("Nothing is running. Press 1 to start a preset, or 3 to replay a past run.", classes="empty")
        with Vertical(id="run"):
            yield self._status
            yield self._deck
            yield FilterInput("search the log", self._log)
            yield self._devices
            yield self._last_event

    def refresh_runs(self) -> None:
        super().refresh_runs()
        run = self.bench.follower.shown
        subject = (run, run and run.state.status, id(self.bench.listings), self.bench.baseline_folder)
        if subject != self._shown_for:
            self._shown_for = subject
            self._change_subject(run)
        if run and run.state.queued:
            self._show_run(run)

    def _change_subject(self, run: FollowedRun | None) -> None:
        self.query_one(".empty").display = run is None
        self.query_one("#run").display = run is not None
        self.refresh_bindings()
        if run is not self._shown:
            self._shown, self._baseline = run, None
        if run and run.state.queued:
            is_alone = run.state.processes == 1
            self._deck.leave_out(["Ranks"] * is_alone + ["Memory"] * bool(run.state.facts.load))
            self._deck.set_class(is_alone, "-one-rank")
            self._find_baseline(run)

    def _show_run(self, run: FollowedRun) -> None:
        state, steps_total = run.state, progress(run.state).steps_total
        self._status.show_run(run, self._baseline)
        if state.facts.load:
            self._steps.show(waiting_series(state), steps_total, "s a request")
        else:
            self._steps.show(step_series(state, self._baseline, steps_total), steps_total, "ms")
        until_s = max((points[-1][0] for points in run.digest.memory.values() if points), default=1)
        self._memory.show(memory_series(run, until_s), until_s, "GiB")
        self._ranks.show_run(run)
        self._devices.show_run(state)
        self._events.show(run.digest)
        self._log.show(run.folder / LOG)
        last = [plain(event_line(one), "yellow" if one.is_alarming else "dim") for one in [*run.digest.happenings][-1:]]
        self._last_event.show(unwrapped(last))

    @work(exclusive=True, group="baseline")
    async def _find_baseline(self, run: FollowedRun) -> None:
        def search() -> Result | None:
            return find_baseline(open_run(run.folder), self.bench.listings or [], self.bench.baseline_folder)

        try:
            self._baseline = await asyncio.to_thread(search)
        except Refusal:
            self._baseline = None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        run = self.bench.follower.shown
        if action in _REPLAY_ACTIONS:
            return isinstance(run, Replay)
        if action == "stop":
            return run is not None and not isinstance(run, Replay) and not run.state.finished
        if action == "next_run":
            return any(other is not run for other in self.bench.follower.active)
        return run is not None or action not in ("report", "again", "filter", "turn", "zoom", "back")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._log.search = event.value

    def action_filter(self) -> None:
        self._deck.action_open("Log")
        self.call_later(super().action_filter)

    def action_back(self) -> None:
        if self._log.search:
            self.query_one(FilterInput).action_drop()
        elif self._deck.zoomed:
            self.action_zoom()
        elif self.bench.follower.pinned:
            was_replay, self.bench.follower.pinned = isinstance(self.bench.follower.pinned, Replay), None
            self.app.switch_mode("history" if was_replay else "live")

    def action_stop(self) -> None:
        self.stop_run(self._shown)

    def action_again(self) -> None:
        if self._shown:
            self.run_again(self._shown.folder)

    def action_copy_code(self) -> None:
        if self._shown:
            self.copy_usage(self._shown.folder)

    def action_next_run(self) -> None:
        if runs := self.bench.follower.active:
            self.bench.follower.pinned = runs[(runs.index(self._shown) + 1) % len(runs) if self._shown in runs else 0]

    def action_report(self) -> None:
        if self._shown:
            with self.showing_refusals():
                self.app.push_screen(Reader("Report", draw_report(run_report(open_run(self._shown.folder)))))

    def action_pause(self) -> None:
        if isinstance(self._shown, Replay):
            self._shown.paused = not self._shown.paused

    def action_speed(self, notches: int) -> None:
        if isinstance(self._shown, Replay):
            self._shown.change_speed(notches)

    def action_seek(self, direction: int) -> None:
        if isinstance(self._shown, Replay):
            self._shown.seek(self._shown.share_played + direction * _SEEK_SHARE)
