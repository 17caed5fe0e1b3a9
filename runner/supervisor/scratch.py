"""A run's temporary folders, and the process that clears up after a supervisor that was killed."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from runner.child_environment import child_environment
from runner.supervisor.processes import kill_run


@contextmanager
def scratch_space() -> Iterator[tuple[Path, Path]]:
    """A folder, whose path also marks the run's processes, and the path for a socket. Only their owner can enter."""
    with ExitStack() as stack:
        # A socket's path ends at 107 bytes, which a cluster's TMPDIR can exceed.
        scratch, short = (
            stack.enter_context(tempfile.TemporaryDirectory(prefix="vidbench-", dir=parent, ignore_cleanup_errors=True))
            for parent in (None, "/tmp")
        )
        sweeper = subprocess.Popen(
            [sys.executable, "-m", "runner.supervisor.scratch", scratch, short],
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.enter_context(sweeper)
        stack.callback(sweeper.kill)
        yield Path(scratch), Path(short, "socket")


def _sweep_when_orphaned(scratch: str, *others: str) -> None:
    sys.stdin.read()
    kill_run(scratch)
    for folder in (scratch, *others):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _sweep_when_orphaned(*sys.argv[1:])
