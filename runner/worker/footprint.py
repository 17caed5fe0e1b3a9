"""What a rank holds on its card: the allocator's blocks, and beside them the context, kernels and NCCL's buffers."""

import os

import torch

from runner.cards import ask_nvml, open_card

# The allocator gives a request of this size a block of its own, in multiples of the second.
_MARKER_BYTES, _BLOCK_BYTES = 2**25, 2**21
# Kernels are loaded at their first use, which may come when the allocator has taken all that it may.
_HEADROOM_BYTES = 2**27


class Footprint:
    def __init__(self, device: torch.device, uuid: str, rank: int, shares_card: bool, limit_bytes: int | None) -> None:
        self._device, self._shares_card, self._limit_bytes = device, shares_card, limit_bytes
        self._card = open_card(uuid)
        self._pid = self._find_own_process(rank)
        self.overhead_bytes: int | None = None
        self.refresh()

    def refresh(self) -> None:
        """For when the device is idle. It also sets how much of a memory limit is left to the allocator."""
        held = self._bytes_by_process().get(self._pid)
        if held is None and not self._shares_card:
            free, total = torch.cuda.mem_get_info(self._device)
            held = total - free
        self.overhead_bytes = None if held is None else max(held - torch.cuda.memory_reserved(self._device), 0)
        if self._limit_bytes is not None:
            if self.overhead_bytes is None:
                raise RuntimeError("NVML does not say what each process holds, so memory_limit needs a card a rank.")
            allowed = max(self._limit_bytes - self.overhead_bytes - _HEADROOM_BYTES, 0)
            total = torch.cuda.get_device_properties(self._device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(allowed / total, 1.0), self._device)

    def _find_own_process(self, rank: int) -> int | None:
        """In a container NVML has the host's process ids. Then ours is the one that shrinks by what only we free."""
        size = _MARKER_BYTES + rank * _BLOCK_BYTES
        marker = torch.empty(size, dtype=torch.uint8, device=self._device)
        before = self._bytes_by_process()
        del marker
        torch.cuda.empty_cache()
        if os.getpid() in before:
            return os.getpid()
        after = self._bytes_by_process()
        shrunk = [pid for pid, held in before.items() if pid in after and held - after[pid] == size]
        return shrunk[0] if len(shrunk) == 1 else None

    def _bytes_by_process(self) -> dict[int | None, int]:
        processes = self._card and ask_nvml("nvmlDeviceGetComputeRunningProcesses", self._card)
        return {process.pid: process.usedGpuMemory for process in processes or [] if process.usedGpuMemory}
