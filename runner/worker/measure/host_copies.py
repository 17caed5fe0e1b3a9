"""Copies tensors to the host without making the device wait."""

import torch
from torch import Tensor

# torch rounds a pinned allocation up to a power of two.
_CHUNK_BYTES = 2**28
_ALIGNMENT = 256


class HostCopier:
    """Pinning memory is slow and stops the device, so `expected_bytes` are pinned now, and used for every repeat."""

    def __init__(self, device: torch.device, expected_bytes: int) -> None:
        self._stream = None if device.type == "cpu" else torch.Stream(device)
        self._chunks: list[Tensor] = []
        self._chunk = self._offset = self._cloned_bytes = 0
        while self._stream and self.size_bytes < expected_bytes:
            self._add_chunk(min(expected_bytes, _CHUNK_BYTES))

    @property
    def size_bytes(self) -> int:
        return self._cloned_bytes + sum(map(len, self._chunks))

    def copy(self, tensor: Tensor) -> Tensor:
        """Its values are there once the device has been synchronised, and stay until `rewind`."""
        # Cloned in any case, because its owner may overwrite it before the other stream has read it.
        clone = tensor.detach().clone(memory_format=torch.contiguous_format)
        if self._stream is None or clone.device.type == "cpu":
            self._cloned_bytes += clone.nbytes
            return clone
        target = self._take(clone.nbytes).view(clone.dtype).view(clone.shape)
        self._stream.wait_stream(torch.accelerator.current_stream())
        with self._stream:
            target.copy_(clone, non_blocking=True)
        clone.record_stream(self._stream)
        return target

    def rewind(self) -> None:
        self._chunk = self._offset = self._cloned_bytes = 0

    def _take(self, size: int) -> Tensor:
        while self._chunk < len(self._chunks) and self._offset + size > len(self._chunks[self._chunk]):
            self._chunk, self._offset = self._chunk + 1, 0
        if self._chunk == len(self._chunks):
            self._add_chunk(max(size, _CHUNK_BYTES))
        start, self._offset = self._offset, self._offset + -(-size // _ALIGNMENT) * _ALIGNMENT
        return self._chunks[self._chunk][start : start + size]

    def _add_chunk(self, size: int) -> None:
        self._chunks.append(torch.empty(1 << (size - 1).bit_length(), dtype=torch.uint8, pin_memory=True))
