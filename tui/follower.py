"""Follows the journals of queued and running runs, whoever started them."""

from collections import deque
from pathlib import Path

from runner.home import runs_folder
from runner.results.journal import JournalReader
from runner.supervisor.queue import tickets

_ENDED_RUNS_KEPT = 3


class FollowedRun(JournalReader):
    @property
    def preset(self) -> str:
        return self.state.queued.preset if self.state.queued else self.folder.name


class Follower:
    def __init__(self) -> None:
        self.active: list[FollowedRun] = []
        self.ended: deque[FollowedRun] = deque(maxlen=_ENDED_RUNS_KEPT)
        self._pinned: FollowedRun | None = None

    @property
    def shown(self) -> FollowedRun | None:
        """The run for the live screen: the user's choice, or the first in the queue, or the last that ended."""
        return self._pinned or next(iter(self.active), None) or next(reversed(self.ended), None)

    def pin(self, folder: Path | None) -> None:
        """Keeps a run on the live screen until the next one ends. None goes back to following the queue."""
        known = {run.folder: run for run in (*self.ended, *self.active)}
        self._pinned = known.get(folder) or FollowedRun(folder) if folder else None
        if self._pinned:
            self._pinned.catch_up()

    def poll(self) -> list[FollowedRun]:
        """Reads what is new, and returns the runs that have just ended."""
        known = {run.folder.name: run for run in (*self.ended, *self.active)}
        queued = [known.get(ticket.run_id) or FollowedRun(runs_folder() / ticket.run_id) for ticket in tickets()]
        followed = [run for run in dict.fromkeys([*queued, *self.active]) if run not in self.ended and _read(run)]
        self.active = [run for run in followed if not run.state.finished]
        just_ended = [run for run in followed if run.state.finished]
        self.ended += just_ended
        if self._pinned in just_ended:
            self._pinned = None
        return just_ended


def _read(run: FollowedRun) -> bool:
    """A journal that has gone, or that a newer vidbench writes, is left to the history screen to report."""
    try:
        run.catch_up()
    except (OSError, ValueError):
        return False
    return run.state.queued is not None
