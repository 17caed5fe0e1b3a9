"""Writes a comparison in each format. What draws pictures is imported late, because matplotlib is slow to load."""

from collections.abc import Callable, Iterable
from pathlib import Path

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.pairing import Pairing
from runner.results.analysis.scenes import scenes_of
from runner.results.reports.comparison_report import comparison_report
from runner.results.reports.exports.diffusers_csv import to_diffusers_csv
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.exports.records import pairing_to_csv, pairing_to_json, to_csv, to_json
from runner.results.reports.pairing_report import pairing_report
from runner.results.reports.report import Picture
from vidbench.errors import Refusal
from vidbench.home import replacing

FORMATS: dict[str, Callable[[Comparison], str]] = {
    "md": lambda comparison: to_markdown(comparison_report(comparison)),
    "csv": to_csv,
    "json": to_json,
    "diffusers-csv": to_diffusers_csv,
    "html": lambda comparison: "".join(in_pieces(comparison, "html")),
}
_PAIRING_FORMATS: dict[str, Callable[[Pairing], str]] = {
    "md": lambda pairing: to_markdown(pairing_report(pairing)),
    "csv": pairing_to_csv,
    "json": pairing_to_json,
    "html": lambda pairing: "".join(in_pieces(pairing, "html")),
}


def in_format(subject: Comparison | Pairing, format_name: str) -> str:
    if isinstance(subject, Comparison):
        return FORMATS[format_name](subject)
    if format_name not in _PAIRING_FORMATS:
        raise Refusal(f"{format_name} has no place for two labels. Export one label at a time.")
    return _PAIRING_FORMATS[format_name](subject)


def in_pieces(subject: Comparison | Pairing, format_name: str) -> Iterable[str]:
    if format_name != "html":
        return [in_format(subject, format_name)]
    from runner.results.reports.exports.page import page_pieces, report_page

    return page_pieces(subject) if isinstance(subject, Comparison) else [report_page(pairing_report(subject))]


def format_for(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    return suffix if suffix in FORMATS else "html" if suffix == "htm" else "md"


def export(comparison: Comparison | Pairing, format_name: str, path: Path) -> None:
    """Markdown gets its charts, frames and clip as files beside it."""
    pieces = in_pieces(comparison, format_name)
    try:
        _write(path, pieces)
        if format_name == "md" and path.is_file() and isinstance(comparison, Comparison):
            _write(path, [to_markdown(comparison_report(comparison, _save_pictures_and_clip(comparison, path)))])
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from None


def _write(path: Path, pieces: Iterable[str]) -> None:
    """A failure leaves an earlier file as it was. A link, a pipe or a device cannot be replaced."""
    is_special = path.is_symlink() or (path.exists() and not path.is_file())
    with path.open("wb") if is_special else replacing(path) as file:
        file.writelines(piece.encode() for piece in pieces)


def _save_pictures_and_clip(comparison: Comparison, report_path: Path) -> list[Picture]:
    from runner.results.reports.exports.charts import save_pictures
    from runner.results.reports.exports.mosaic import write_clip

    pictures, scenes = save_pictures(comparison, report_path), scenes_of(comparison)
    # The noise of random weights would make a large file, and show nothing.
    if (
        scenes
        and scenes[0].worst
        and scenes[0].worst.row.run.asked.weights != "random"
        and (videos := scenes[0].frames())
    ):
        write_clip(scenes[0], videos, path := report_path.with_name(f"{report_path.stem}-clip.gif"))
        pictures.insert(1, Picture(f"Side by side: {scenes[0].key}", path.name))
    return pictures
