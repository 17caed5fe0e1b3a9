"""One start of a user's command."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from runner.preflight.command import command_words, search_path
from runner.preflight.plan import Plan
from runner.supervisor.processes import describe_exit, kill_run
from vidbench.errors import Refusal
from vidbench.home import INSTALL_ROOT
from vidbench.measuring import FOLDER_VARIABLE

_LONGEST_LINE = 4096


class Program:
    """Its output goes on to the run's log. `folder` is its own."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.folder, self.profile_lines, self._last_line, self._last_error = folder, list[str](), "", ""
        self.host_peak_bytes, self.seconds, self.ended_at = 0, 0.0, 0.0
        words, variables, self._began = (
            command_words(plan.actual, folder),
            _variables(plan, folder),
            time.perf_counter(),
        )
        self._process = subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._copier, self._waiter = (threading.Thread(target=one, daemon=True) for one in (self._copy, self._wait))
        self._copier.start()
        self._waiter.start()

    def runs_after(self, seconds: float) -> bool:
        with suppress(psutil.Error):
            resident = [one.memory_info().rss for one in psutil.Process().children(recursive=True)]
            self.host_peak_bytes = max(self.host_peak_bytes, *resident, 0)
        self._waiter.join(seconds)
        return self._waiter.is_alive()

    def finish(self) -> None:
        """What it has left running would hold the card during the next start."""
        kill_run(str(self.folder), variable=FOLDER_VARIABLE)
        self._copier.join(2)
        if status := self._process.returncode:
            raise Refusal(f"The command {describe_exit(status)}. {self._last_error or self._last_line}")

    def _wait(self) -> None:
        self._process.wait()
        self.seconds, self.ended_at = time.perf_counter() - self._began, time.time()

    def _copy(self) -> None:
        assert self._process.stdout is not None
        held = b""
        while data := os.read(self._process.stdout.fileno(), 1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            *lines, held = re.split(rb"[\r\n]", held[-_LONGEST_LINE:] + data)
            for line in lines:
                self._note(line)
        self._note(held)

    def _note(self, line: bytes) -> None:
        text = line[:_LONGEST_LINE].decode(errors="replace").strip()
        self._last_line = text or self._last_line
        if re.match(r"(\[rank\d+\]: )?[\w.]+Error: .", text) and "ChildFailedError" not in text:
            self._last_error = text
        if "[Profile]" in text:
            self.profile_lines.append(text)


def _variables(plan: Plan, folder: Path) -> dict[str, str]:
    """`import vidbench` works in any Python, and nothing else of this installation is in its way."""
    (library := folder / ".library").mkdir()
    (library / "vidbench").symlink_to(INSTALL_ROOT / "vidbench")
    users_path = os.environ["PYTHONPATH"].split(os.pathsep)[:-1]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = [visible.split(",")[index] if visible else str(index) for index in plan.gpu_indices]
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONSAFEPATH", "RANK")} | {
        "PATH": search_path(plan.actual),
        "PYTHONPATH": os.pathsep.join([*users_path, str(library)]),
        "CUDA_VISIBLE_DEVICES": ",".join(cards),
        FOLDER_VARIABLE: str(folder),
    }
