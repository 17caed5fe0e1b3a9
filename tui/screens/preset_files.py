"""Opens a preset's file: in the list, or in the user's editor."""

import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from textual.app import SuspendNotSupported

from runner.preflight.suites import suite_files
from tui.model.choices import Choice, Kind
from tui.screens.base import MainScreen
from tui.screens.dialogs import typed_path
from vidbench.errors import Refusal
from vidbench.home import SHIPPED_PRESETS
from vidbench.settings.presets import preset_files, read_toml
from vidbench.settings.values import canonical


def typed_file(typed: str) -> tuple[Kind, str]:
    path = typed_path(typed)
    if not path.is_file():
        raise Refusal("There is no such file.")
    return "suite" if "presets" in map(canonical, read_toml(path)) else "preset", str(path)


def edit_file(screen: MainScreen, choice: Choice) -> None:
    path = (preset_files() if choice.kind == "preset" else suite_files()).get(choice.reference, Path(choice.reference))
    if path.is_relative_to(SHIPPED_PRESETS):
        screen.tell("This one ships with vidbench. Press o to change it, and save it as your own.")
        return
    with suppress(SuspendNotSupported), screen.app.suspend():
        try:
            subprocess.run([*shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"), path])
        except (OSError, ValueError) as error:  # Inside, because `suspend` does not resume after an exception.
            screen.complain(f"The editor did not start: {error}. Set EDITOR.")
