"""What the screens share."""

import threading

from runner.preflight.machine import Machine, probe_machine
from runner.results.store.listing import Lister, Listing, Unreadable
from tui.model.follower import Follower
from vidbench.home import runs_folder


class Workbench:
    def __init__(self, machine: Machine | None = None) -> None:
        self.follower = Follower()
        # None until they have been read. The list is replaced, never changed.
        self.listings: list[Listing] | None = None
        self.unreadable: list[Unreadable] = []
        self.baseline_folder: str | None = None
        self._machine = machine
        self._lister = Lister()
        self._listed_for: object = None
        self._probing, self._listing = threading.Lock(), threading.Lock()

    def machine(self) -> Machine:
        """Asked anew each time, because packages change during a day. That may take seconds, so use a thread."""
        with self._probing:
            return self._machine or probe_machine()

    def claim_listing(self) -> bool:
        """True once after each time that a run has come, gone or changed its status."""
        try:
            changed_at = runs_folder().stat().st_mtime_ns
        except OSError:
            changed_at = 0
        before = self._listed_for
        self._listed_for = changed_at, [(run.folder, run.state.status) for run in self.follower.active]
        return before != self._listed_for

    def list_runs(self) -> None:
        with self._listing:
            listings, self.unreadable = self._lister.list_runs()
            if listings != self.listings:
                self.listings = listings
