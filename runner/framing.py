"""Cuts the bytes of a socket or a growing file into lines, and those into events."""

from collections.abc import Iterator

from runner.events import Event, decode_event

MAX_EVENT_BYTES = 8_000_000


class LineStream:
    """Joins bytes that arrive in pieces of any size into lines."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Raises ValueError at a line that is too long, without waiting for its end."""
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._extend(end)
            line, self.unfinished = bytes(self.unfinished), bytearray()
            if line.strip():
                yield line
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        if len(self.unfinished) + len(piece) > MAX_EVENT_BYTES:
            raise ValueError(f"an event is larger than the limit of {MAX_EVENT_BYTES:,} bytes")
        self.unfinished += piece


class EventStream:
    def __init__(self) -> None:
        self._lines = LineStream()

    def feed(self, data: bytes) -> list[Event]:
        return list(map(decode_event, self._lines.feed(data)))
