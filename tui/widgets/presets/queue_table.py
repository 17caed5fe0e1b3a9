"""The running and waiting runs, and the last few that ended."""

from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from runner.naming import run_name
from runner.results.reports.progress import progress
from runner.results.text import clock, number
from runner.supervisor import queue
from tui.model.followed_run import FollowedRun
from tui.model.follower import Follower
from tui.widgets.row_table import Cell, Column, Row, RowTable
from tui.widgets.text_panel import bar, set_subtitle
from vidbench.settings.declaring import as_text
from vidbench.settings.values import flags_of

_COLUMNS = (
    Column("State"),
    Column("Preset", limit=48),
    Column("Device", from_width=100),
    Column("Time", is_number=True),
    Column("Progress", limit=52),
    Column("Flags", from_width=100),
)
_STATES = {"queued": ("waiting", "none"), "running": ("running", "cyan"), "ok": ("done", "green")}


class QueueTable(RowTable):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "screen.watch", "Watch", tooltip="Show this run on the live screen"),
        Binding("x,d,delete", "screen.stop", "Remove", tooltip="Take this run out of the queue, or stop it"),
        Binding("X", "screen.clear_queue", "Remove all", tooltip="Take out every waiting run", show=False),
        Binding("K,shift+up", "reorder(-1)", "Sooner", tooltip="Move this run up the queue"),
        Binding("J,shift+down", "reorder(1)", "Later", tooltip="Move this run down the queue"),
        Binding("r", "screen.again", "Again", tooltip="Run this again with the same settings"),
    ]

    def __init__(self, follower: Follower) -> None:
        super().__init__(*_COLUMNS, id="queue", empty="Nothing is queued. Enter runs the preset under the cursor.")
        self._follower = follower
        self.border_title = "Queue"

    @property
    def run(self) -> FollowedRun | None:
        return self._follower.find(Path(self.current)) if self.current else None

    def show_queue(self) -> None:
        active, ended = self._follower.active, self._follower.ended
        self.show([Row(str(run.folder), self._cells(run)) for run in (*active, *reversed(ended))])
        self.set_class(len(active) + len(ended) <= 1, "-short")
        set_subtitle(self, "" if self.has_focus or not (active or ended) else "tab comes here")

    def action_reorder(self, places: int) -> None:
        if self.run:
            queue.move(self.run.folder.name, places)

    def _cells(self, run: FollowedRun) -> list[Cell]:
        state = run.state
        gpus = state.facts.gpus
        return [
            _STATES.get(state.status, (state.status, "red" if state.status == "failed" else "yellow")),
            run_name(run.name, "", run.label),
            f"GPU {as_text(gpus)}" if gpus else "CPU",
            clock(run.now - state.started_at) if state.started_at else "",
            self._progress(run),
            (flags_of(state.queued.command) if state.queued else "", "dim"),
        ]

    def _progress(self, run: FollowedRun) -> str:
        state, now = run.state, progress(run.state)
        if state.first_failure:
            return state.first_failure.message.partition("\n")[0]
        if state.status == "ok":
            verdict = f", check {state.check.verdict}" if state.check else ""
            return f"{number(state.usual_step_ms())} ms a step{verdict}" if now.steps_done else ""
        if state.status == "running":
            return f"{bar(now.share_done, 10)} {now.activity}"
        if state.status != "queued":
            return ""
        ahead = [other for other in self._follower.active if other.folder.name in state.waiting_behind]
        return f"its device is taken by {ahead[0].name}" if ahead else now.activity
