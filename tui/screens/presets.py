"""Pick presets and start them."""

from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll

from runner.errors import Refusal
from runner.results.progress import progress
from runner.results.terminal import plain
from runner.settings.availability import Availability, check_all_presets, check_preset
from runner.settings.machine import probe_machine
from runner.settings.presets import DEFAULT_PRESET
from runner.settings.resolve import stated_ranks
from runner.supervisor.detached import start_detached
from tui.follower import Follower
from tui.screens.base import MainScreen
from tui.widgets.preset_detail import PresetDetail
from tui.widgets.row_table import RowTable
from tui.widgets.text_panel import set_title


class PresetsScreen(MainScreen):
    MODE = "presets"
    AUTO_FOCUS = "#presets"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "start", "Run", priority=True),
        Binding("space", "mark", "Mark"),
    ]

    def __init__(self, follower: Follower) -> None:
        super().__init__(follower)
        self._entries: dict[str, Availability] = {}
        self._marked: list[str] = []

    def compose_body(self) -> ComposeResult:
        with Container(id="choose"):
            yield RowTable(" ", "Preset", "Ranks", "Runs here", id="presets")
            with VerticalScroll(id="detail", classes="panel"):
                yield PresetDetail("Finding out what this machine can run…")
        yield RowTable("Preset", "State", "Steps", "Run", id="queue")

    def on_mount(self) -> None:
        self.query_one("#presets").border_title = "Presets"
        self.query_one("#queue").border_title = "Queue"

    def on_screen_resume(self) -> None:
        self._check_presets()

    def refresh_runs(self) -> None:
        super().refresh_runs()
        runs = [(run, progress(run.state)) for run in (*self.follower.active, *reversed(self.follower.ended))]
        self.query_one("#queue", RowTable).show(
            {
                run.folder.name: [
                    plain(cell)
                    for cell in (run.preset, now.activity, f"{now.steps_done}/{now.steps_total}", run.folder.name)
                ]
                for run, now in runs
            }
        )

    @work(thread=True, exclusive=True, group="check")
    def _check_presets(self) -> None:
        try:
            self.app.call_from_thread(self._show_presets, check_all_presets(probe_machine()))
        except Refusal as refusal:
            self.complain(refusal)

    def _show_presets(self, entries: list[Availability]) -> None:
        self._entries = {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name != DEFAULT_PRESET)}
        self._marked = [name for name in self._marked if name in self._entries]
        self._show_rows()
        self._show_detail()

    def _show_rows(self) -> None:
        self.query_one("#presets", RowTable).show({name: self._row(entry) for name, entry in self._entries.items()})

    def _row(self, entry: Availability) -> list[Text]:
        mark = str(self._marked.index(entry.name) + 1) if entry.name in self._marked else " "
        ranks = str(stated_ranks(entry.preset.layers)) if entry.preset else ""
        verdict = Text("no" if entry.preset else "invalid", "red")
        if entry.plan:
            verdict = Text("tiny" if entry.plan.actual.size == "tiny" else "yes")
        return [Text(mark, "bold"), plain(entry.name), Text(ranks, justify="right"), verdict]

    @on(RowTable.RowHighlighted, "#presets")
    def _show_detail(self) -> None:
        if name := self.query_one("#presets", RowTable).current:
            set_title(self.query_one("#detail"), name)
            self.query_one(PresetDetail).show(self._entries[name])

    def action_mark(self) -> None:
        if name := self.query_one("#presets", RowTable).current:
            self._marked = [other for other in self._marked if other != name] + [name] * (name not in self._marked)
            self._show_rows()

    def action_start(self) -> None:
        current = self.query_one("#presets", RowTable).current
        self._start(self._marked or ([current] if current else []))
        self._marked = []
        self._show_rows()

    @work(thread=True)
    def _start(self, names: list[str]) -> None:
        for name in names:
            try:
                entry = check_preset(name, probe_machine())  # Again, because the file may have been edited since.
                if entry.plan is None:
                    raise Refusal(entry.problem)
                start_detached([entry.plan])
            except Refusal as refusal:
                self.complain(f"{name}: {refusal}")
            else:
                self.app.call_from_thread(self._go_live)

    def _go_live(self) -> None:
        self.follower.pin(None)
        if self.is_current:
            self.app.switch_mode("live")
