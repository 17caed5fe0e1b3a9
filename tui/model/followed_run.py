"""A run on the live screen: one that is going on, or a stored one played again."""

import time
from pathlib import Path

from runner.events import Event
from runner.naming import run_name
from runner.results.store.folders import read_label
from runner.results.store.journal import JournalReader
from runner.results.store.state import RunState
from tui.model.digest import Digest
from vidbench.errors import Refusal

# Enough for a minute of history. The journal has them all.
_SENSOR_READINGS_KEPT = 240
_SPEEDS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_REPLAY_S = 45


class FollowedRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reader = JournalReader(folder)
        self.state = self._reader.state
        self.digest = Digest()
        self.label = read_label(folder)

    @property
    def name(self) -> str:
        queued = self.state.queued
        return run_name(queued.preset, queued.variant) if queued else self.folder.name

    @property
    def now(self) -> float:
        return self.state.last_event_at or 0 if self.state.finished else time.time()

    def catch_up(self) -> None:
        self._digest(self._reader.catch_up())

    def _digest(self, events: list[Event]) -> None:
        for event in events:
            self.digest.take(event, self.state)
        del self.state.host_samples[:-_SENSOR_READINGS_KEPT]
        for readings in self.state.gpu_samples.values():
            del readings[:-_SENSOR_READINGS_KEPT]


class Replay(FollowedRun):
    """It starts at the lowest speed at which it is soon over."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        try:
            self._events = self._reader.catch_up()
        except (OSError, ValueError) as error:
            raise Refusal(f"The journal in {folder} cannot be read: {error}.") from None
        if not self._events:
            raise Refusal(f"The journal in {folder} is empty.")
        whole = self._reader.state
        self.paused = False
        self._start = whole.started_at or self._events[0].at
        self._end = max(event.at for event in self._events)
        self.speed = next((one for one in _SPEEDS if self._end - self._start <= one * _REPLAY_S), _SPEEDS[-1])
        self._clock, self._ticked_at = self._start, time.monotonic()
        self._rewind()
        self.seek(0)

    @property
    def now(self) -> float:
        return self._clock

    @property
    def share_played(self) -> float:
        return (self._clock - self._start) / (self._end - self._start) if self._end > self._start else 1

    def catch_up(self) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic()
        if not self.paused:
            self._play_until(self._clock + (self._ticked_at - before) * self.speed)

    def change_speed(self, notches: int) -> None:
        self.speed = _SPEEDS[min(max(_SPEEDS.index(self.speed) + notches, 0), len(_SPEEDS) - 1)]

    def seek(self, share: float) -> None:
        moment = self._end if share > 0.999 else self._start + max(share, 0) * (self._end - self._start)
        if moment < self._clock:
            self._rewind()
        self._play_until(moment)

    def _rewind(self) -> None:
        self.state, self.digest, self._played = RunState(), Digest(), 0

    def _play_until(self, moment: float) -> None:
        self._clock, first = min(moment, self._end), self._played
        while self._played < len(self._events) and self._events[self._played].at <= self._clock:
            self.state.apply(self._events[self._played])
            self._played += 1
        self._digest(self._events[first : self._played])
        if self._played == len(self._events):
            self.state.status = self._reader.state.status  # No event says that a run was interrupted.
