"""Amounts of memory, as people type them."""

import re

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)")
_UNITS = {"": 1e9, "g": 1e9, "gb": 1e9, "gib": 2**30, "mb": 1e6, "mib": 2**20}


def size_in_bytes(typed: str) -> int:
    found = _SIZE.fullmatch(typed.strip().lower())
    if not found or found[2] not in _UNITS or not 1 <= (size := float(found[1]) * _UNITS[found[2]]) < 1e14:
        raise ValueError("Use a size such as 24GB or 22GiB. A bare number is GB.")
    return round(size)


def size_text(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:,.1f} MiB"
