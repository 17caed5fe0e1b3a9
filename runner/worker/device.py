"""The one place that knows how the CPU and an accelerator differ in time-keeping and memory."""

import time
from typing import Protocol, Self

import torch


class Mark(Protocol):
    """A point in the device's stream of work."""

    def query(self) -> bool: ...

    def elapsed_time(self, other: Self, /) -> float: ...


class _HostMark:
    def __init__(self) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, other: Self, /) -> float:
        return (other.seconds - self.seconds) * 1000


class Device:
    def __init__(self, kind: str, index: int | None = None) -> None:
        self.torch = torch.device(kind) if index is None else torch.device(kind, index)
        self.is_accelerator = kind != "cpu"

    def make_current(self) -> None:
        """For the calling thread."""
        if self.is_accelerator:
            torch.accelerator.set_device_index(self.torch)

    def synchronize(self) -> None:
        if self.is_accelerator:
            torch.accelerator.synchronize(self.torch)

    def mark(self) -> Mark:
        """Does not wait for the device."""
        if not self.is_accelerator:
            return _HostMark()
        event = torch.Event(self.torch, enable_timing=True)
        event.record()
        return event

    def peak_bytes(self) -> tuple[int | None, int | None]:
        """Allocated and reserved since `reset_peaks`. The CPU's allocator keeps no such figures."""
        if not self.is_accelerator:
            return None, None
        statistics = torch.accelerator.memory_stats(self.torch)
        return statistics.get("allocated_bytes.all.peak"), statistics.get("reserved_bytes.all.peak")

    def reset_peaks(self) -> None:
        if self.is_accelerator:
            torch.accelerator.reset_peak_memory_stats(self.torch)

    def release_cache(self) -> None:
        if self.is_accelerator:
            torch.accelerator.empty_cache()

    def uuid(self) -> str:
        return str(torch.get_device_module(self.torch).get_device_properties(self.torch).uuid)
