"""The Python that runs the workers and the probe: vidbench's own, or the one that a run names."""

import os
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from runner.child_environment import child_environment
from vidbench.errors import Refusal
from vidbench.home import INSTALL_ROOT, home

_ANSWER_S = 60


class Interpreter(msgspec.Struct, frozen=True):
    """`python` is the setting, and `search_path` the PYTHONPATH in `env`. Either may be empty."""

    python: str = ""
    search_path: str = ""

    @property
    def executable(self) -> str:
        return self.python or sys.executable

    def variables(self) -> dict[str, str]:
        first = self.search_path or os.environ.get("PYTHONPATH")
        search_path = filter(None, [first, str(_vidbench_alone() if self.python else INSTALL_ROOT)])
        return child_environment() | {"PYTHONPATH": os.pathsep.join(search_path)}

    def library_folders(self) -> list[Path]:
        if self == OWN_INTERPRETER:
            # The first entry is the working folder.
            return [Path(entry) for entry in sys.path[1:] if entry != str(INSTALL_ROOT) or entry.endswith("-packages")]
        command = [self.executable, "-c", "import sys; print(*sys.path, sep='\\n')"]
        try:
            listed = subprocess.check_output(
                command, env=self.variables(), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_ANSWER_S
            )
        except OSError as error:
            raise Refusal(f"python = {self.executable} cannot be started: {error.strerror}.") from None
        except subprocess.SubprocessError:
            raise Refusal(f"python = {self.executable} does not answer as a Python would.") from None
        return [Path(os.fsdecode(line)) for line in listed.splitlines()]


OWN_INTERPRETER = Interpreter()


def interpreter_of(settings: dict[str, Any]) -> Interpreter:
    return Interpreter(settings.get("python", ""), settings.get("env", {}).get("PYTHONPATH", ""))


def _vidbench_alone() -> Path:
    """A folder with this vidbench in it, but not the libraries beside it, which would hide the other Python's."""
    folder = home() / "cache" / f"code-{zlib.crc32(bytes(INSTALL_ROOT)):08x}"
    folder.mkdir(parents=True, exist_ok=True)
    for package in ("vidbench", "runner"):
        with suppress(FileExistsError):
            (folder / package).symlink_to(INSTALL_ROOT / package)
    return folder
