"""Files of prompts, and the videos that a run's prompts and seeds ask for."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from vidbench.errors import Refusal, nearest
from vidbench.home import SHIPPED_PRESETS

MOST_REQUESTS = 1_000
MAX_FILE_BYTES = 1_000_000


class Request(NamedTuple):
    """What one call of the pipeline is asked for."""

    prompt: str
    seed: int


def each_pair(prompts: Sequence[str], seeds: Sequence[int]) -> list[Request]:
    return [Request(*pair) for pair in product(prompts, dict.fromkeys(seeds))]


def shipped_prompts() -> dict[str, Path]:
    return {path.stem: path for path in sorted((SHIPPED_PRESETS / "prompts").glob("*.txt"))}


def read_prompts(name_or_file: str) -> tuple[str, ...]:
    """One a line. A prompt that is there twice would make the same videos, and counts once."""
    path = shipped_prompts().get(name_or_file) or Path(name_or_file)
    if not path.is_file():
        hint = nearest(path.stem, shipped_prompts(), f"These sets ship with vidbench: {', '.join(shipped_prompts())}.")
        raise Refusal(f"There is no prompts file {path}. {hint}")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refusal(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8")
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Refusal(f"{path} is not UTF-8 text. Save it as UTF-8.")
    # Files that were joined have a byte-order mark at the start of each part.
    lines = (line.removeprefix("\ufeff").strip() for line in text.replace("\xa0", " ").split("\n"))
    if not (prompts := tuple(dict.fromkeys(filter(None, lines)))):
        raise Refusal(f"{path} has no prompts. Write one on each line.")
    return prompts
