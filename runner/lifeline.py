"""Ties a process's life to its parent's."""

import ctypes
import signal

_PR_SET_PDEATHSIG = 1
# Looked up beforehand, so that the call is safe between fork and exec.
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
