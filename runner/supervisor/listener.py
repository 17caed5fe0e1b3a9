"""The Unix socket on which the ranks report."""

import selectors
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from runner.events import Event, RankStarted
from runner.framing import EventStream

_READ_BYTES = 1 << 16


@dataclass(frozen=True)
class Disconnected:
    """`problem` is set if the connection was cut for what came over it."""

    rank: int
    problem: str = ""


@dataclass
class _Peer:
    stream: EventStream = field(default_factory=EventStream)
    rank: int | None = None


class Listener:
    def __init__(self, path: Path) -> None:
        self._server = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(0o600)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._peers: dict[socket.socket, _Peer] = {}

    def receive(self, timeout_s: float) -> list[Event | Disconnected]:
        received: list[Event | Disconnected] = []
        ready = {key.fileobj for key, _ in self._selector.select(timeout_s)}
        if self._server in ready:
            connection, _ = self._server.accept()
            self._selector.register(connection, selectors.EVENT_READ)
            self._peers[connection] = _Peer()
        for connection in [connection for connection in self._peers if connection in ready]:
            received += self._read(connection)
        return received

    def ask_for_device_states(self) -> None:
        for connection in self._peers:
            with suppress(OSError):
                connection.send(b"?", socket.MSG_DONTWAIT)

    def close(self) -> None:
        """Any rank that is still connected exits when it sees this."""
        self._selector.close()
        for connection in (self._server, *self._peers):
            connection.close()

    def _read(self, connection: socket.socket) -> list[Event | Disconnected]:
        peer = self._peers[connection]
        problem = ""
        try:
            if data := connection.recv(_READ_BYTES):
                events = peer.stream.feed(data)
                peer.rank = next((event.rank for event in events if isinstance(event, RankStarted)), peer.rank)
                return list(events)
        except ValueError as error:
            problem = f"It sent something unreadable: {error}."
        except ConnectionError:
            pass
        self._selector.unregister(connection)
        del self._peers[connection]
        connection.close()
        return [] if peer.rank is None else [Disconnected(peer.rank, problem)]
