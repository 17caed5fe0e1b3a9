"""What Slurm says of the job that a run was submitted as. A job is found by its name, which has the run's id."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.events import Status
from vidbench.home import RESULT_FILE

# In a run's folder.
SLURM_FOLDER, SUBMITTED, CANCELLED = "slurm", "slurm/submitted", "slurm/cancelled"
# A controller serves everybody, so it is asked no more often.
_LISTING_KEPT_S = 5
_ANSWER_S = 30
# A file server has a clock of its own.
_CLOCKS_APART_S = 120
_ENDINGS = {
    "TIME LIMIT": "Its Slurm job reached its time limit. Give a longer --time.",
    "PREEMPTION": "Its Slurm job was pre-empted.",
    "JOB REQUEUE": "Its Slurm job was pre-empted.",
    "NODE FAILURE": "A node of its Slurm job failed.",
}


class Listed(NamedTuple):
    id: str
    state: str
    reason: str


_UNKNOWN = Listed("", "UNKNOWN", "Slurm does not answer")
_listings: dict[float, dict[str, Listed] | None] = {}


def job_name(folder: Path) -> str:
    return f"vidbench-{folder.name}"


def is_open(folder: Path) -> bool:
    """It was submitted, and has no result yet."""
    return (folder / SUBMITTED).exists() and not (folder / RESULT_FILE).exists()


def listed_job(folder: Path) -> Listed | None:
    """None once it has left the queue, and for any other run."""
    if not is_open(folder):
        return None
    name, (asked_at, jobs) = job_name(folder), next(iter(_listings.items()), (0.0, None))
    is_missing = jobs is not None and name not in jobs
    if abs(time.time() - asked_at) > _LISTING_KEPT_S or (is_missing and _may_be_newer(folder, asked_at)):
        jobs = _list_jobs()
        _listings.clear()
        _listings[time.time()] = jobs
    return _UNKNOWN if jobs is None else jobs.get(name)


def cancel_if_waiting(folder: Path) -> None:
    """A run that has begun ends by itself, and keeps what it has measured."""
    _listings.clear()
    if (job := listed_job(folder)) and job.state == "PENDING":
        (folder / CANCELLED).touch()
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["scancel", job.id], capture_output=True, timeout=_ANSWER_S)
        _listings.clear()


def address_of(node: str) -> str:
    """A node's name need not be known outside Slurm."""
    command = ["sinfo", "--all", "--Node", "--noheader", "--format=%o", f"--nodes={node}"]
    return subprocess.check_output(command, text=True, timeout=_ANSWER_S).split()[0]


def ending_in_the_log(folder: Path) -> tuple[Status, str] | None:
    """Slurm writes why it ends a job. Few clusters keep the accounts that would tell later."""
    log = _log_of(folder)
    if due_to := [cause for words, cause in _ENDINGS.items() if f"DUE TO {words}" in log]:
        return "failed", due_to[0]
    if re.search(r"oom[-_]kill", log):
        return "failed", "Slurm ended its job for taking more of the host's memory than it had asked for."
    if (folder / CANCELLED).exists() or re.search(r"\*\*\* (JOB|STEP) .* CANCELLED", log):
        return "cancelled", "Its Slurm job was cancelled."
    return None


def ending_of(folder: Path) -> tuple[Status, str]:
    """Of a job that has gone without ending its run."""
    if ending := ending_in_the_log(folder):
        return ending
    if last_line := _log_of(folder).strip().rpartition("\n")[2]:
        return "failed", f"Its Slurm job ended with: {last_line[:300]}"
    unheard = "Its Slurm job left no log. It was cancelled while it waited, or its node does not share VIDBENCH_HOME."
    return "failed", unheard


def _may_be_newer(folder: Path, listed_at: float) -> bool:
    with suppress(OSError):
        return (folder / SUBMITTED).stat().st_mtime > listed_at - _CLOCKS_APART_S
    return False


def _log_of(folder: Path) -> str:
    logs = sorted((folder / SLURM_FOLDER).glob("*_log.out"), reverse=True)
    return "".join(log.read_text(errors="replace") for log in logs)


def _list_jobs() -> dict[str, Listed] | None:
    """None if the controller does not answer. Its jobs go on then."""
    try:
        command = ["squeue", "--me", "--all", "--noheader", "--format=%j|%i|%T|%r"]
        listing = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_ANSWER_S, check=True
        )
    except FileNotFoundError:
        return {}
    except subprocess.SubprocessError:
        return None
    rows = [line.split("|", 3) for line in listing.stdout.splitlines() if line.startswith("vidbench-")]
    return {name: Listed(*facts) for name, *facts in rows}
