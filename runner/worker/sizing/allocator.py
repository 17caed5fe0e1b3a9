"""The rules by which torch's CUDA allocator reserves memory, on a card that has room."""

from bisect import bisect_left, insort

_MIB = 2**20
# Smaller tensors have a pool of their own, which stays small. A smaller rest is not split off.
_SMALL = _MIB
_SHARED_BELOW, _SHARED_SEGMENT, _SEGMENT_UNIT = 10 * _MIB, 20 * _MIB, 2 * _MIB


class Allocator:
    """A tensor takes the smallest free block that holds it, or else a new segment. No segment is given back."""

    def __init__(self) -> None:
        self.reserved = self.largest = self._next_start = 0
        # Each as its size and its start.
        self._free: list[tuple[int, int]] = []
        self._taken: dict[int, tuple[int, int]] = {}

    def take(self, key: int, size: int) -> None:
        if size <= _SMALL:
            return
        self.largest = max(self.largest, size)
        place = bisect_left(self._free, (size, 0))
        found, start = self._free.pop(place) if place < len(self._free) else self._new_segment(size)
        if found - size > _SMALL:
            insort(self._free, (found - size, start + size))
            found = size
        self._taken[key] = found, start

    def give_back(self, key: int) -> None:
        if key not in self._taken:
            return
        size, start = self._taken.pop(key)
        for other in [one for one in self._free if one[1] == start + size or sum(one) == start]:
            self._free.remove(other)
            size, start = size + other[0], min(start, other[1])
        insort(self._free, (size, start))

    def _new_segment(self, size: int) -> tuple[int, int]:
        size = _SHARED_SEGMENT if size < _SHARED_BELOW else -(-size // _SEGMENT_UNIT) * _SEGMENT_UNIT
        start = self._next_start
        self.reserved += size
        self._next_start += size + 1  # Blocks of two segments are never joined.
        return size, start
