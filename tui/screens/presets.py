"""Pick presets, change them, and queue them."""

import asyncio
from functools import partial

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Container
from textual.widgets import Input

from runner.preflight.suites import MAX_RUNS
from runner.results.store.labels import parse_label
from runner.supervisor.queue import request_cancel
from tui.model.choices import Choice, user_files_stamp
from tui.model.gpu_menu import describe_gpus
from tui.model.request import Request
from tui.model.shelf import Shelf
from tui.model.workbench import Workbench
from tui.screens.base import MainScreen
from tui.screens.dialogs import Ask, Pick, PickSeveral, Reader, typed_number
from tui.screens.form import SettingsForm
from tui.screens.preset_files import edit_file, typed_file
from tui.screens.searching import SearchScreen
from tui.screens.starting import start, tune
from tui.widgets.filter_input import FilterInput
from tui.widgets.presets.detail import describe, summary
from tui.widgets.presets.preset_table import PresetTable, preset_cells
from tui.widgets.presets.queue_table import QueueTable
from tui.widgets.row_table import Row, RowTable
from tui.widgets.text_panel import ScrollPanel, set_subtitle, set_title
from vidbench.settings.declaring import as_text
from vidbench.settings.values import Values, canonical


class PresetsScreen(MainScreen):
    MODE = "presets"
    AUTO_FOCUS = "#presets"

    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self.shelf = Shelf()
        self._table, self._detail, self._queue = PresetTable(), ScrollPanel(id="detail"), QueueTable(bench.follower)
        self._detail.can_focus = False
        self._filter = FilterInput("filter the presets", self._table)
        self._files: object = None
        self._listings: object = None

    def compose_body(self) -> ComposeResult:
        yield self._filter
        with Container(id="choose"):
            yield from (self._table, self._detail)
        yield self._queue

    def on_mount(self) -> None:
        self.refresh_runs()

    def refresh_runs(self) -> None:
        super().refresh_runs()
        self._queue.show_queue()
        if (files := user_files_stamp()) != self._files:
            self._files = files
            self._read_files()
        if self.bench.listings is not self._listings:
            self._listings = self.bench.listings
            self.shelf.note_runs(self.bench.listings or [])
            self._show_rows()

    def _read_files(self) -> None:
        self.shelf.read_files()
        self._changed()

    def _changed(self) -> None:
        self._show_rows()
        self.call_after_refresh(self._assess)

    @work(exclusive=True, group="assess")
    async def _assess(self) -> None:
        with self.showing_refusals():
            machine = await asyncio.to_thread(self.bench.machine)
            requests = self.shelf.unassessed()
            # Those that may have to wait for the hub hold nothing else up.
            for is_slow in (False, True):
                batch = [request for request in requests if request.choices[0].may_ask_the_hub == is_slow]
                await asyncio.to_thread(self.shelf.assess, batch, machine)
                self._show_rows()

    @on(Input.Changed)
    def _show_rows(self) -> None:
        shelf, rows, family = self.shelf, [], ""
        for key, choice in shelf.choices.items():
            changes = shelf.changes.get(key, {})
            if not self._filter.matches(choice.kind, choice.name, choice.family, summary(choice, changes)):
                continue
            if choice.family != family:
                rows.append(Row(None, [family := choice.family]))
            mark = str(shelf.marked.index(key) + 1) if key in shelf.marked else ""
            rows.append(Row(key, preset_cells(choice, changes, shelf.planned(key), shelf.last_run(choice)), mark))
        self._table.show(rows)
        broken = sum(choice.suite is None for choice in shelf.choices.values())
        notes = {
            f"{len(shelf.marked)} marked": shelf.marked,
            f"GPUs {as_text(shelf.gpus)}": shelf.gpus,
            f"{shelf.rounds} rounds": shelf.rounds > 1,
            f"{broken} broken, at the end": broken,
            f"label {shelf.label}": shelf.label,
        }
        set_subtitle(self._table, ", ".join(note for note, applies in notes.items() if applies))
        self._show_detail()

    def on_input_changed(self) -> None:
        """A name that was typed whole is the one that is meant."""
        self._table.go_to(
            f"preset:{canonical(self._filter.value)}" if self._filter.value else self._table.current or ""
        )

    @on(RowTable.Moved)
    def _show_detail(self) -> None:
        choice = self._choice
        set_title(self._table, f"Presets: {choice.family}" if choice else "Presets")
        set_title(self._detail, choice.name if choice else "")
        self._detail.show(describe(self.shelf, choice) if choice else "")

    @property
    def _choice(self) -> Choice | None:
        return self.shelf.choices.get(self._table.current or "")

    def _selection(self) -> list[str]:
        return list(self.shelf.marked) or ([self._choice.key] if self._choice else [])

    def action_mark(self) -> None:
        if key := self._table.current:
            marked = self.shelf.marked
            self.shelf.marked = [other for other in marked if other != key] + ([key] if key not in marked else [])
            self._show_rows()

    def action_step_family(self, steps: int) -> None:
        leaders = self._family_leaders(self._table.keys)
        if choice := self._choice:
            families = list(leaders)
            self._table.go_to(leaders[families[(families.index(choice.family) + steps) % len(families)]])

    @work
    async def action_choose_family(self) -> None:
        leaders = self._family_leaders(list(self.shelf.choices))
        question = Pick("Go to which model family?", list(leaders), self._choice.family if self._choice else "")
        if family := await self.app.push_screen_wait(question):
            with self._filter.prevent(Input.Changed):
                self._filter.action_drop()
            self._show_rows()
            self._table.go_to(leaders[family])

    def _family_leaders(self, keys: list[str]) -> dict[str, str]:
        leaders: dict[str, str] = {}
        for key in keys:
            leaders.setdefault(self.shelf.choices[key].family, key)
        return leaders

    def action_back(self) -> None:
        if self._filter.value:
            self._filter.action_drop()
        else:
            self.shelf.marked = []
            self._show_rows()

    def action_switch(self, name: str, value: str) -> None:
        keys, changes = self._selection(), self.shelf.changes
        is_on = all(changes.get(key, {}).get(name) == value for key in keys)
        for key in keys:
            others = {other: kept for other, kept in changes.get(key, {}).items() if other != name}
            changes[key] = others if is_on else others | {name: value}
        self._changed()

    def action_undo(self) -> None:
        for key in self._selection():
            self.shelf.changes.pop(key, None)
        self._changed()

    def action_detail(self) -> None:
        if choice := self._choice:
            self.app.push_screen(Reader(choice.name, describe(self.shelf, choice, in_full=True)))

    def action_copy_command(self) -> None:
        if choice := self._choice:
            self.copy(self.shelf.request([choice.key]).command, "the command")

    @work
    async def action_change(self) -> None:
        if (choice := self._choice) is None or choice.suite is None:
            return
        outcome = await self.app.push_screen_wait(SettingsForm(self.shelf.request([choice.key]), self.bench))
        self.shelf.changes[choice.key] = outcome.changes
        self._read_files()
        if outcome.saved_as:
            self._filter.action_drop()
            self._show_rows()
            self._table.go_to(f"preset:{canonical(outcome.saved_as.stem)}")
            self.tell(f"Saved {outcome.saved_as}")
        if outcome.run and choice.key in self.shelf.choices:
            self._start(self.shelf.request([choice.key]))

    @work
    async def action_choose_gpus(self) -> None:
        question = (
            "Space ticks the GPUs to use. A run takes as many as it needs, from the first. None ticked means all."
        )
        with self.showing_refusals():
            gpus = await asyncio.to_thread(lambda: describe_gpus(self.bench.machine()))
            if not gpus:
                self.tell("This machine has no GPU, so presets run at the tiny size on the CPU.")
            elif (chosen := await self.app.push_screen_wait(PickSeveral(question, gpus, self.shelf.gpus))) is not None:
                self.shelf.gpus = chosen
                self._changed()

    @work
    async def action_choose_rounds(self) -> None:
        question = "How many rounds? Each runs the marked presets in turn, in fresh processes."
        parse = partial(typed_number, least=1, most=MAX_RUNS)
        if rounds := await self.app.push_screen_wait(Ask(question, parse, str(self.shelf.rounds))):
            self.shelf.rounds = round(rounds)
            self._changed()

    @work
    async def action_choose_label(self) -> None:
        question = Ask(
            "Label for the next runs; empty for none", lambda typed: typed and parse_label(typed), self.shelf.label
        )
        if (label := await self.app.push_screen_wait(question)) is not None:
            self.shelf.label = label
            self._changed()

    @work
    async def action_tune(self) -> None:
        if (choice := self._choice) and choice.kind == "preset":
            await tune(self, self.shelf.request([choice.key]))
        else:
            self.tell("A search starts from a preset, not from a suite.")

    def action_read_tuning(self) -> None:

        self.app.push_screen(SearchScreen())

    @work
    async def action_open_file(self) -> None:
        if opened := await self.app.push_screen_wait(Ask("Path of a preset or a suite", typed_file)):
            self.shelf.opened.append(opened)
            self._read_files()
            self._table.go_to(":".join(opened))

    def action_edit(self) -> None:
        if choice := self._choice:
            edit_file(self, choice)
            self._read_files()

    def action_start(self, changes: Values | None = None) -> None:
        if keys := self._selection():
            self.shelf.marked = []
            self._show_rows()
            self._start(self.shelf.request(keys).changed(changes or {}))

    @work
    async def _start(self, request: Request) -> None:
        if any(self.shelf.planned(choice.key) is None for choice in request.choices):
            self.tell("Checking what this machine can run. The run follows.")
        await start(self, request)

    def action_watch(self) -> None:
        if run := self._queue.run:
            self.bench.follower.pinned = run
            self.app.switch_mode("live")

    def action_stop(self) -> None:
        self.stop_run(self._queue.run)

    def action_again(self) -> None:
        if run := self._queue.run:
            self.run_again(run.folder)

    @work
    async def action_clear_queue(self) -> None:
        waiting = [run for run in self.bench.follower.active if run.state.status == "queued"]
        if waiting and await self.confirm(f"Take all {len(waiting)} waiting runs out?"):
            for run in reversed(waiting):
                if run.state.status == "queued":
                    request_cancel(run.folder.name)
