"""Follows the journals of queued and running runs, whoever started them."""

from collections import deque
from pathlib import Path

from runner.supervisor.queue import tickets
from tui.model.followed_run import FollowedRun, Replay
from vidbench.home import runs_folder

_ENDED_RUNS_KEPT = 5


class Follower:
    def __init__(self) -> None:
        self.active: list[FollowedRun] = []
        self.ended: deque[FollowedRun] = deque(maxlen=_ENDED_RUNS_KEPT)
        # The user's choice for the live screen. A live run stays only until it ends.
        self.pinned: FollowedRun | None = None

    @property
    def shown(self) -> FollowedRun | None:
        return self.pinned or next(iter(self.active), None) or next(reversed(self.ended), None)

    def find(self, folder: Path) -> FollowedRun | None:
        return next((run for run in (*self.active, *self.ended) if run.folder == folder), None)

    def expect(self, folders: list[Path]) -> None:
        """Runs that were just started, and that may be over before the next poll."""
        self.active += filter(_read, [FollowedRun(folder) for folder in folders if not self.find(folder)])
        self.pinned = None

    def forget(self, folder: Path) -> None:
        self.ended = deque((run for run in self.ended if run.folder != folder), _ENDED_RUNS_KEPT)
        if self.pinned and self.pinned.folder == folder:
            self.pinned = None

    def poll(self) -> list[FollowedRun]:
        """Reads what is new, and returns the runs that have just ended."""
        if isinstance(self.pinned, Replay):
            self.pinned.catch_up()
        folders = [runs_folder() / ticket.run_id for ticket in tickets()]
        queued = [self.find(folder) or FollowedRun(folder) for folder in folders]
        followed = [run for run in dict.fromkeys([*queued, *self.active]) if run not in self.ended and _read(run)]
        self.active = [run for run in followed if not run.state.finished]
        just_ended = [run for run in followed if run.state.finished]
        self.ended += just_ended
        if self.pinned in just_ended:
            self.pinned = None
        return just_ended


def _read(run: FollowedRun) -> bool:
    """A journal that has gone, or that a newer vidbench writes, is left to the history screen to report."""
    try:
        run.catch_up()
    except (OSError, ValueError):
        return False
    return run.state.queued is not None
