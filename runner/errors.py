"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refusal(Exception):
    """A request that cannot be met. The message names the cause and the nearest thing that would work."""


def nearest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the closest spelling, or `otherwise` when nothing is close."""
    matches = get_close_matches(word, list(known), n=1)
    return f"Did you mean {matches[0]}?" if matches else otherwise
