"""Finds and ends the processes of a run, and no others."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

# Every process of a run inherits this variable, also one that has left its parent and its session.
RUN_MARK = "VIDBENCH_RUN_MARK"

_KILL_WAIT_S = 10
_EXIT_CODE_FIELD = 52


def kill_run(mark: str, roots: Iterable[psutil.Process] = (), variable: str = RUN_MARK) -> None:
    """psutil compares start times, so a process id that has been reused is left alone."""
    doomed = set()
    for root in {*roots, *_marked(mark, variable)}:
        with suppress(psutil.Error):
            root.suspend()  # So that it starts nothing new between the listing and the kill.
            doomed.add(root)
    for root in list(doomed):
        with suppress(psutil.Error):
            if root.ppid() not in {process.pid for process in doomed}:
                doomed.update(root.children(recursive=True))
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    for _ in range(_KILL_WAIT_S * 20):
        doomed = {process for process in psutil.wait_procs(doomed, timeout=0.05)[1] if not has_exited(process)}
        if not doomed:
            return


def has_exited(process: psutil.Process) -> bool:
    """An orphan stays a zombie where nothing reaps it, as in many containers. Its threads hold the GPU until gone."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def exit_status(process: psutil.Process) -> int:
    """Of a process that has ended and is not yet reaped, as Popen gives it. 0 also where the kernel does not tell."""
    try:
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        return os.waitstatus_to_exitcode(int(fields[_EXIT_CODE_FIELD - 3]))
    except (OSError, ValueError, IndexError):
        return 0


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}" if status else "exited early, crashed or was killed"
    if status == -signal.SIGKILL:
        return "was killed by SIGKILL, as for lack of host memory"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _marked(mark: str, variable: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get(variable) == mark:
                found.append(process)
    return found
