"""A supervisor's link to those of the other nodes. Node 0 hears everything, and says when the run is over."""

import math
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from runner.events import Event, Failed
from runner.framing import LineStream
from runner.lifeline import die_with_parent
from runner.preflight.nodes import Nodes

_READ_BYTES = 1 << 20
_DELIVERY_S = 2


class _Envelope(msgspec.Struct):
    node: int
    event: Event


class NodeLink:
    def __init__(self, nodes: Nodes, python: str, variables: dict[str, str], log: int) -> None:
        self._nodes = nodes
        self._relay = subprocess.Popen(
            [python, "-m", "runner.worker.relay", msgspec.json.encode(nodes).decode()],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        assert self._relay.stdin and self._relay.stdout
        self._outgoing, self._incoming = self._relay.stdin, self._relay.stdout
        os.set_blocking(self._incoming.fileno(), False)
        self._lines = LineStream()
        self._clock_offsets: dict[int, float] = {}
        self.heard_at: dict[int, float] = {}
        self.is_open = True

    def send(self, event: Event) -> None:
        with suppress(BrokenPipeError):
            self._outgoing.write(msgspec.json.encode(_Envelope(self._nodes.rank, event)) + b"\n")
            self._outgoing.flush()

    def receive(self) -> Iterator[Event]:
        """On this node's clock. The message that came fastest gives the offset between two clocks."""
        for line in self._lines.feed(self._read()):
            envelope = msgspec.json.decode(line, type=_Envelope)
            node, event = envelope.node, envelope.event
            self.heard_at[node] = time.monotonic()
            self._clock_offsets[node] = min(self._clock_offsets.get(node, math.inf), time.time() - event.at)
            if isinstance(event, Failed) and event.rank is None and node:
                event = replace(event, message=f"Node {node}: {event.message}")
            yield replace(event, at=event.at + self._clock_offsets[node])

    def wait_for_closing(self, patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while self.is_open and time.monotonic() < deadline:
            self._read()
            time.sleep(0.05)

    def close(self) -> None:
        """Gives what was sent a moment to arrive."""
        with suppress(BrokenPipeError):
            self._outgoing.close()
        self.wait_for_closing(_DELIVERY_S)
        self._relay.kill()
        self._relay.wait()
        self._incoming.close()

    def _read(self) -> bytes:
        received = b""
        with suppress(BlockingIOError):
            while data := os.read(self._incoming.fileno(), _READ_BYTES):
                received += data
            self.is_open = False
        return received
