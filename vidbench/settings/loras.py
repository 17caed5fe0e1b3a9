"""How a LoRA is named: a file, a folder, `owner/repo` or `owner/repo/file.safetensors`, and then `:strength`."""

import math
import shlex
from pathlib import Path
from typing import NamedTuple

MOST_LORAS = 32


class Lora(NamedTuple):
    source: str
    strength: float = 1.0

    def __str__(self) -> str:
        return self.source if self.strength == 1 else f"{self.source}:{self.strength!r}"

    @property
    def is_local(self) -> bool:
        """Settings have their paths in full."""
        return Path(self.source).is_absolute()


def read_lora(typed: str) -> Lora:
    source, _, ending = typed.strip().rpartition(":")
    if not source or ending.endswith(".safetensors") or "/" in ending:
        return Lora(typed.strip())
    try:
        strength = float(ending)
    except ValueError:
        strength = math.nan
    if not math.isfinite(strength):
        raise ValueError("After the colon comes its strength, a number such as 0.8.")
    return Lora(source.strip(), strength)


def split_loras(typed: str) -> list[str]:
    """One file, whose name may have spaces and commas, or several with shell quoting or with commas between them."""
    try:
        if Path(typed.rpartition(":")[0] or typed).expanduser().exists():
            return [typed]
        words = shlex.split(typed)
    except (OSError, RuntimeError, ValueError):
        return [typed]
    return [
        part for word in words for part in ([word] if word.startswith("/") and ",/" not in word else word.split(","))
    ]
