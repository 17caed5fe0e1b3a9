"""Writes a comparison to a file."""

from collections.abc import Callable
from pathlib import Path

from runner.errors import Refusal
from runner.results.comparison import Comparison
from runner.results.markdown import to_markdown

FORMATS: dict[str, Callable[[Comparison], str]] = {"md": lambda comparison: to_markdown(comparison.report())}


def export(comparison: Comparison, format_name: str, path: Path) -> None:
    text = FORMATS[format_name](comparison)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from None
