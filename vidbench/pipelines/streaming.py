"""Keeps as many of a transformer's blocks on the card as fit, and fetches the others ahead of their turn.

The host always has every block, so a block is dropped and never copied back. The first pass of a call fetches all of
them, and shows how much room its activations leave. So any shape works, and the encoders and the decoder have the whole
card.
"""

import mmap
import weakref
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from vidbench.pipelines.residence import blocks_of, tensors_of

# Of each tensor in a block's buffer.
_ALIGNMENT = 256


class Streamer:
    def __init__(self, transformer: nn.Module, device: torch.device, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._device, self._streams = device, torch.get_device_module(device)
        self._copying = self._streams.Stream() if device.type == "cpu" else self._streams.Stream(device)
        self._blocks = [block for block in blocks_of(transformer) if tensors_of([block])]
        self._next = dict(pairwise([*self._blocks, self._blocks[0]]))
        self._last: nn.Module | None = None
        # For each block that is on the card or on its way: its values on the host, and the end of its copy.
        self._fetched: dict[nn.Module, tuple[list[Tensor], Any]] = {}
        self._has_run: set[nn.Module] = set()
        # The room on the card of each block that stays there.
        self._kept: dict[nn.Module, list[Tensor]] | None = None
        for block in self._blocks:
            _pin(tensors_of([block]), device)
            block.register_forward_pre_hook(self._enter, prepend=True)
            block.register_forward_hook(self._leave, always_call=True)

    def release(self) -> None:
        for block in list(self._fetched):
            self._drop(block)
        self._kept, self._last, self._has_run = None, None, set()

    def _enter(self, block: nn.Module, _: object) -> None:
        if self._last is None:
            self._empty_cache()  # What the allocator holds after this pass is then what the pass needs.
        if self._kept is None and block in self._has_run:
            self._keep(self._those_that_fit())
        if self._last is not None and (expected := self._next[self._last]) is not block:
            self._next[self._last] = block
            self._leave(expected)
        self._last = block
        self._has_run.add(block)
        self._fetch(block)
        self._wait_for(block)
        self._fetch(self._next[block])

    def _leave(self, block: nn.Module, *_: object) -> None:
        if block in self._fetched and block not in (self._kept or ()):
            self._drop(block)

    def _those_that_fit(self) -> set[nn.Module]:
        """Evenly spread, so that the link has the most time for each of the others."""
        largest, total = max(sum(one.nbytes for one in tensors_of([b])) for b in self._blocks), len(self._blocks)
        count = min(max(free_bytes(self._device) - self._spare_bytes, 0) // largest, total)
        return {self._blocks[place * total // count] for place in range(count)}

    def _keep(self, blocks: set[nn.Module]) -> None:
        """All at once. Later, each would take a piece of an activation's segment, and spoil the rest of it."""
        self._empty_cache()
        self._kept = {block: [] if block in self._fetched else self._room_for(block) for block in blocks}

    def _room_for(self, block: nn.Module) -> list[Tensor]:
        return [torch.empty_like(_plain(one.data), device=self._device) for one in tensors_of([block])]

    def _empty_cache(self) -> None:
        if self._device.type != "cpu":
            torch.accelerator.empty_cache()

    def _fetch(self, block: nn.Module) -> None:
        if block in self._fetched:
            return
        tensors = tensors_of([block])
        on_host = [tensor.data for tensor in tensors]
        # They belong to the computing stream, which may still be using this memory for something else.
        copies = (self._kept or {}).get(block) or self._room_for(block)
        self._copying.wait_stream(self._streams.current_stream(self._device))
        with self._streams.stream(self._copying):
            for copy, values in zip(copies, on_host, strict=True):
                copy.copy_(_plain(values), non_blocking=True)
            self._fetched[block] = on_host, self._copying.record_event()
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.data = copy

    def _wait_for(self, block: nn.Module) -> None:
        self._streams.current_stream(self._device).wait_event(self._fetched[block][1])

    def _drop(self, block: nn.Module) -> None:
        self._wait_for(block)
        for tensor, values in zip(tensors_of([block]), self._fetched.pop(block)[0], strict=True):
            tensor.data = values


def free_bytes(device: torch.device) -> int:
    """Beyond what the allocator has reserved. On the CPU, keeping a second copy would gain nothing."""
    if device.type == "cpu":
        return 0
    free, total = torch.get_device_module(device).mem_get_info(device)
    share = torch.cuda.get_per_process_memory_fraction(device) if device.type == "cuda" else 1.0
    return int(min(free, share * total - torch.accelerator.memory_reserved(device)))


def _plain(tensor: Tensor) -> Tensor:
    """A GGUF weight is a subclass, whose operations need its metadata."""
    return tensor.as_subclass(Tensor)


def _pin(tensors: list[Tensor], device: torch.device) -> None:
    """Moves them into one locked buffer. torch's pinned allocator would round each up to a power of two."""
    starts = [0, *accumulate(-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors)]
    pages = mmap.mmap(-1, starts[-1], flags=mmap.MAP_PRIVATE)
    # Linux copies locked pages into a forked child at once, even one that only starts ffmpeg.
    pages.madvise(mmap.MADV_DONTFORK)
    with suppress(OSError):  # Filling and locking small pages is slow, but not every kernel has large ones.
        pages.madvise(mmap.MADV_HUGEPAGE)
    buffer = torch.frombuffer(pages, dtype=torch.uint8)
    for tensor, start in zip(tensors, starts, strict=False):
        place = buffer[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        tensor.data = place.copy_(_plain(tensor.data))
    if device.type == "cuda":
        runtime: Any = torch.cuda.cudart()
        torch.cuda.check_error(runtime.cudaHostRegister(buffer.data_ptr(), starts[-1], 0))
        weakref.finalize(buffer.untyped_storage(), _unpin, runtime, buffer.data_ptr(), pages).atexit = False


def _unpin(runtime: Any, address: int, pages: mmap.mmap) -> None:
    """`pages` stay mapped until this has run."""
    runtime.cudaHostUnregister(address)
