"""Readings of the whole machine. They show that a run is alive while it downloads or compiles."""

import time

import psutil

from runner.events import HostSample


class HostSensor:
    """Rates are since the reading before."""

    def __init__(self) -> None:
        psutil.cpu_percent()
        self._read_at, self._received = time.monotonic(), _received_bytes()

    def read(self) -> HostSample:
        now, received, memory = time.monotonic(), _received_bytes(), psutil.virtual_memory()
        rate = max(received - self._received, 0) / (now - self._read_at)
        self._read_at, self._received = now, received
        return HostSample(psutil.cpu_percent(), memory.total - memory.available, memory.total, round(rate))


def _received_bytes() -> int:
    return sum(counts.bytes_recv for name, counts in psutil.net_io_counters(pernic=True).items() if name != "lo")
