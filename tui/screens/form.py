"""A form with every setting, which runs the preflight as the user types."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import msgspec
from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.events import DescendantBlur
from textual.screen import ModalScreen
from textual.widgets import Input, Static, TextArea

from runner.preflight.resolve import resolve
from runner.results.reports.terminal import plain
from runner.results.text import printable
from tui.model.request import Request
from tui.model.workbench import Workbench
from tui.screens.dialogs import Ask, Confirm, Pick
from tui.widgets.filter_input import FilterInput
from tui.widgets.key_bar import KeyBar
from tui.widgets.row_table import Column, Row, RowTable
from tui.widgets.text_panel import set_title
from vidbench.errors import Refusal
from vidbench.settings.declaring import as_text, is_function
from vidbench.settings.merging import merge
from vidbench.settings.saving import path_for, save_preset
from vidbench.settings.schema import CODE_SETTINGS, DEFAULTS, SETTINGS
from vidbench.settings.values import Values, parse_values

_OWN_FUNCTION = "your own file.py:function"
_SETTLE_S = 0.1
# Each check of an unknown model asks the hub, and each of another Python starts it.
_SETTLE_ON_A_MODEL_S = 0.8


@dataclass(frozen=True)
class FormOutcome:
    changes: Values
    run: bool = False
    saved_as: Path | None = None


class SettingsTable(RowTable):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "screen.edit", "Change"),
        Binding("u,backspace,delete", "screen.reset", "Undo"),
        Binding("slash", "screen.filter", "Find"),
        Binding("r", "screen.run", "Run"),
        Binding("s", "screen.save", "Save as preset"),
        Binding("escape", "screen.close", "Keep and close"),
    ]


class ValueInput(TextArea):
    """It wraps and grows, so that a prompt or a command can be seen whole."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "screen.keep", "Keep", priority=True),
        Binding("escape", "screen.revert", "Cancel"),
    ]


class SettingsForm(ModalScreen[FormOutcome]):
    AUTO_FOCUS = "SettingsTable"

    def __init__(self, request: Request, bench: Workbench) -> None:
        super().__init__()
        [self._choice], self._request, self._bench = request.choices, request, bench
        assert self._choice.lead is not None
        self._preset = self._choice.lead
        self._changes = dict(request.changes.get(self._choice.key, {}))
        self._before_edit = self._changes
        self._resolved: Values = {}
        self._table = SettingsTable(Column("Setting"), Column("Value"), empty="No setting matches.")
        self._filter = FilterInput("find a setting", self._table)
        self._input = ValueInput(compact=True, highlight_cursor_line=False)
        self._help, self._verdict = Static(id="help"), Static(id="verdict")
        self._edited: str | None = None

    def compose(self) -> ComposeResult:
        with Vertical(id="form") as form:
            set_title(
                form,
                f"Settings of {self._choice.name}{', for all its members' if self._choice.kind == 'suite' else ''}",
            )
            yield from (self._filter, self._table, self._help, self._input, self._verdict)
        yield KeyBar()

    def on_mount(self) -> None:
        self._input.display = False
        self._show_rows()
        self._check()

    def _values(self) -> Values:
        return DEFAULTS | merge([*self._preset.layers, self._changes]) | self._resolved | self._changes

    def _show_rows(self) -> None:
        rows, group, values = [], "", self._values()
        for name, setting in SETTINGS.items():
            if self._filter.matches(name, setting.group):
                if setting.group != group:
                    rows.append(Row(None, [group := setting.group]))
                text = as_text(values.get(name, "the model's"))
                style = (
                    "bold cyan" if name in self._changes else "dim" if values.get(name) == setting.default else "none"
                )
                rows.append(Row(name, [name, (text, style)], "~" if name in self._changes else ""))
        self._table.show(rows)

    @on(RowTable.Moved)
    def _show_help(self) -> None:
        self._help.update(plain(SETTINGS[name].help.replace("`", "") if (name := self._table.current) else ""))

    @on(Input.Changed, "FilterInput")
    def _find(self) -> None:
        self._show_rows()
        self._table.go_to(self._filter.value.strip() or self._table.current or "")

    def _change(self, changes: Values) -> None:
        self._changes = changes
        self._show_rows()
        self._check()

    @work(exclusive=True, group="check")
    async def _check(self) -> None:
        await asyncio.sleep(_SETTLE_ON_A_MODEL_S if self._edited in ("model_id", "python") else _SETTLE_S)
        request = replace(self._request, changes={self._choice.key: self._changes})
        self._resolved, verdict = await asyncio.to_thread(self._assess, request)
        self._verdict.update(Text("\n").join([verdict, plain(f"$ {request.command}", "cyan")]))
        self._show_rows()

    def _assess(self, request: Request) -> tuple[Values, Text]:
        try:
            machine = self._bench.machine()
            settings, _ = resolve(self._preset.layers, request.changes[self._choice.key], machine)
        except Refusal as refusal:
            return {}, plain(f"✗ {refusal}", "red")
        planned, values = request.schedule(machine), msgspec.structs.asdict(settings)
        if not planned.plans:
            return values, plain(f"✗ {planned.skipped[0].reason}", "red")
        if planned.skipped:
            return values, plain(f"! Not {planned.skipped[0].name}: {planned.skipped[0].reason}", "yellow")
        return values, Text(f"✓ This can run here{', at the tiny size' if settings.size == 'tiny' else ''}.", "green")

    def action_filter(self) -> None:
        self._filter.open()

    def action_edit(self) -> None:
        if (name := self._table.current) is None:
            return
        setting, value = SETTINGS[name], self._values().get(name, "")
        if setting.kind is bool:
            self._change(self._changes | {name: not value})
        elif setting.choices:
            options = [*setting.choices, *([_OWN_FUNCTION] if name in CODE_SETTINGS else [])]
            question = Pick(
                f"{name}: {setting.help.replace('`', '')}", options, _OWN_FUNCTION if is_function(value) else value
            )
            self.app.push_screen(question, partial(self._take_choice, name, value if is_function(value) else ""))
        else:
            self._begin_edit(name, as_text(value))

    def _take_choice(self, name: str, function: str, word: str | None) -> None:
        if word == _OWN_FUNCTION:
            self._begin_edit(name, function)
        elif word:
            self._change(self._changes | {name: word})

    def _begin_edit(self, name: str, text: str) -> None:
        self._edited, self._before_edit, self._input.display = name, self._changes, True
        with self._input.prevent(TextArea.Changed):
            self._input.text = printable(text)
        self.set_focus(self._input)
        self._input.select_all()

    @on(TextArea.Changed)
    def _take_typed(self) -> bool:
        if self._edited is None:
            return True
        try:
            self._change(self._changes | parse_values({self._edited: self._input.text}, "✗"))
        except Refusal as refusal:
            self.workers.cancel_group(self, "check")
            self._verdict.update(plain(str(refusal).replace("✗:", "✗", 1), "red"))
            self._input.add_class("-invalid")
            return False
        self._input.remove_class("-invalid")
        return True

    def action_keep(self) -> None:
        if self._take_typed():
            self._end_edit()

    def on_descendant_blur(self, event: DescendantBlur) -> None:
        if event.widget is self._input and self._edited and self.app.app_focus:
            self._end_edit() if self._take_typed() else self.action_revert()

    def action_revert(self) -> None:
        self._end_edit()
        self._change(self._before_edit)

    def _end_edit(self) -> None:
        self._edited, self._input.display = None, False
        self.set_focus(self._table)

    def action_reset(self) -> None:
        self._resolved = {}
        self._change({name: value for name, value in self._changes.items() if name != self._table.current})

    def action_close(self) -> None:
        self.dismiss(FormOutcome(self._changes))

    def action_run(self) -> None:
        self.dismiss(FormOutcome(self._changes, run=True))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "save" or self._choice.kind == "preset"

    @work
    async def action_save(self) -> None:
        question = Ask("Name of the new preset", partial(path_for, parent=self._preset), f"my_{self._preset.name}")
        if (path := await self.app.push_screen_wait(question)) is None:
            return
        if path.exists() and not await self.app.push_screen_wait(Confirm(f"Rewrite {path}? Its comments are lost.")):
            return
        try:
            save_preset(path, self._preset, self._changes)
        except Refusal as refusal:
            self._verdict.update(plain(f"✗ {refusal}", "red"))
        else:
            self.dismiss(FormOutcome({}, saved_as=path))
