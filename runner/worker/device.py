"""The one place that knows how the CPU and an accelerator differ in time-keeping and memory."""

import time
from typing import Protocol, Self

import torch

from runner.worker.footprint import Footprint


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
        self.footprint: Footprint | None = None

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

    def peak_bytes(self) -> tuple[int | None, int | None, int | None]:
        """Allocated, reserved and held in all, since `reset_peaks`. The CPU's allocator keeps no such figures."""
        if not self.is_accelerator:
            return None, None, None
        statistics = torch.accelerator.memory_stats(self.torch)
        allocated, reserved = (statistics.get(f"{kind}_bytes.all.peak") for kind in ("allocated", "reserved"))
        overhead = self.footprint.overhead_bytes if self.footprint else None
        return allocated, reserved, None if reserved is None or overhead is None else reserved + overhead

    def weigh(self) -> None:
        """Finds what the process holds beside the allocator's blocks. For when the device is idle."""
        if self.footprint:
            self.footprint.refresh()

    def seed(self, seed: int) -> None:
        """Quicker than `torch.manual_seed`, which also seeds the kinds of device that are not there."""
        torch.default_generator.manual_seed(seed)
        if self.is_accelerator:
            torch.get_device_module(self.torch).manual_seed(seed)

    def reset_peaks(self) -> None:
        if self.is_accelerator:
            torch.accelerator.reset_peak_memory_stats(self.torch)

    def release_cache(self) -> None:
        if self.is_accelerator:
            torch.accelerator.empty_cache()

    def uuid(self) -> str:
        return str(torch.get_device_module(self.torch).get_device_properties(self.torch).uuid)
