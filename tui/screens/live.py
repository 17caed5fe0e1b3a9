"""One run as it happens."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from runner.results.progress import progress
from runner.supervisor.queue import request_cancel
from tui.screens.base import MainScreen
from tui.screens.dialogs import Confirm
from tui.widgets.chart import Chart
from tui.widgets.event_log import EventLog
from tui.widgets.gpu_panel import GpuPanel
from tui.widgets.run_charts import memory_series, step_series
from tui.widgets.run_status import RunStatus


class LiveScreen(MainScreen):
    MODE = "live"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("x", "stop", "Stop run")]

    def compose_body(self) -> ComposeResult:
        yield Static("Nothing is running. Press 1, pick a preset and press enter.", classes="empty")
        with Vertical(id="run"):
            yield RunStatus(classes="panel")
            with Horizontal(id="charts"):
                yield Chart("Step time, ms", id="steps")
                yield Chart("Memory, GiB", id="memory")
            yield GpuPanel(classes="panel")
            yield EventLog()

    def on_mount(self) -> None:
        self.query_one(GpuPanel).border_title = "GPUs"
        self.query_one(EventLog).border_title = "Events and recompiles"

    def refresh_runs(self) -> None:
        super().refresh_runs()
        run = self.follower.shown
        self.query_one(".empty").display = run is None
        self.query_one("#run").display = run is not None
        if run is None:
            return
        self.query_one(RunStatus).show_run(run)
        self.query_one("#steps", Chart).show(step_series(run.state), progress(run.state).steps_total)
        memory = memory_series(run.state)
        self.query_one("#memory", Chart).show(memory, max((x for one in memory for x, _ in one.points), default=1))
        self.query_one(GpuPanel).show_run(run.state)
        self.query_one(EventLog).show_run(run.state)

    def action_stop(self) -> None:
        run = self.follower.shown
        if run is None or run.state.finished:
            self.notify("Nothing is running here.")
            return
        question = f"Stop {run.preset}? What it has measured is kept."
        self.app.push_screen(Confirm(question), lambda yes: request_cancel(run.folder.name) if yes else None)
