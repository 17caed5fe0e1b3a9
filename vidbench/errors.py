"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refusal(Exception):
    """A request that cannot be met. The message names the cause and the nearest thing that would work."""


class RefusedSettings(Refusal, ValueError):
    """What `vidbench.apply` raises. The pipeline is as it was."""


class OutOfMemory(Refusal):
    pass


class HubUnreachable(Refusal):
    pass


class KernelNotCalled(RuntimeError):
    pass


class BadKernel(TypeError):
    """A user's attention kernel returned something other than the providers' signature has."""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def shortened(text: str, characters: int) -> str:
    words = " ".join(text.split())
    return words if len(words) <= characters else f"{words[:characters]}…"


def nearest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the closest spelling, or `otherwise` when nothing is close."""
    matches = get_close_matches(word, list(known), n=1)
    return f"Did you mean {matches[0]}?" if matches else otherwise
