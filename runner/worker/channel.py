"""A rank's connection to the supervisor."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from runner import events
from runner.events import Event, Phase
from runner.faults import fault_of
from runner.lifeline import die_with_parent
from vidbench.errors import Refusal

_LOST_PEER = re.compile(
    r"Connection (closed|reset) by peer|^Dist(Network|Store)Error|ncclRemoteError|gloo.*error", re.I
)
_MAX_MESSAGE_CHARACTERS = 4000
_WAIT_TO_BE_ENDED_S = 30


class Channel:
    """Ties the rank's life to the run's: it exits when the supervisor or torchrun is gone."""

    def __init__(self, path: str, rank: int) -> None:
        self.rank = rank
        # Answers the supervisor of a run that hangs. Any thread but the main one may call it.
        self.on_question: Callable[[], object] = lambda: None
        self._phase: Phase = "start"
        self._lock = threading.Lock()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        die_with_parent()
        threading.Thread(target=self._exit_on_close, daemon=True).start()
        self.send(events.RankStarted(rank=rank, pid=os.getpid()))

    def send(self, event: Event) -> None:
        if isinstance(event, events.PhaseStarted):
            self._phase = event.phase
        with self._lock:
            self._socket.sendall(events.encode_event(event))

    def fail(self, error: BaseException) -> None:
        message = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
        message = message.strip()[:_MAX_MESSAGE_CHARACTERS]
        message = message.encode(errors="backslashreplace").decode()
        is_secondary = not isinstance(error, Refusal) and bool(_LOST_PEER.search(message))
        with suppress(OSError):
            self.send(events.Failed(self.rank, self._phase, message, is_secondary, fault_of(error, self._phase)))
            # Staying alive keeps the peers from failing too. No clean-up: that can turn an error into a hang.
            time.sleep(_WAIT_TO_BE_ENDED_S)
        os._exit(1)

    def _exit_on_close(self) -> None:
        with suppress(OSError):
            while self._socket.recv(1):
                threading.Thread(target=self.on_question, daemon=True).start()
        os._exit(1)
