"""Work that a plugin leaves unfinished when the pipeline returns. It is part of that call's time."""

import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil
from torch import Tensor

from runner.worker.device import Device

_POLL_S = 0.001
_LEAST_PATIENCE_S = 2.0
# A thread whose innermost frame is in one of these waits for work, or is the compiler's.
_IDLE_IN = ("threading", "queue", "selectors", "concurrent.futures", "multiprocessing", "torch._inductor")


class Leftovers:
    """Make it before the plugin runs: the threads that exist by then are not the plugin's."""

    def __init__(self, device: Device) -> None:
        self._device, self._ignored = device, set(threading.enumerate())

    def finish(self, results: Iterable[Tensor | None], call_s: float) -> float:
        """Waits for lazy results, threads and streams, and gives the seconds that this took."""
        began = time.perf_counter()
        for result in results:
            if result is not None and type(result) is not Tensor:
                float(result.sum())
        self._device.synchronize()
        return time.perf_counter() - began + self._wait_for_threads(max(call_s, _LEAST_PATIENCE_S))

    def _wait_for_threads(self, patience_s: float) -> float:
        """One that outlasts the patience is taken for a watcher that never ends, and costs nothing."""
        began = busy_until = time.perf_counter()
        while set(threading.enumerate()) - self._ignored:
            time.sleep(_POLL_S)  # Also lets a pool's thread pick up what it was just given.
            if not (busy := self._busy_threads()):
                break
            busy_until = time.perf_counter()
            if busy_until - began > patience_s:
                self._ignored |= busy
                return 0.0
        if busy_until == began:
            return 0.0
        self._device.synchronize()
        return time.perf_counter() - began

    def _busy_threads(self) -> set[threading.Thread]:
        others = set(threading.enumerate()) - self._ignored
        # On a busy host, one that was just given work may still wait for a core.
        runnable = set(filter(_is_runnable, others))
        modules = {ident: frame.f_globals.get("__name__", "") for ident, frame in sys._current_frames().items()}
        working = {one for one in others if one.ident in modules and not modules[one.ident].startswith(_IDLE_IN)}
        return runnable | working


def _is_runnable(thread: threading.Thread) -> bool:
    with suppress(psutil.NoSuchProcess):
        return thread.native_id is None or psutil.Process(thread.native_id).status() == psutil.STATUS_RUNNING
    return False
