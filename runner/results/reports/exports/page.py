"""A comparison as one page that needs no network, with each prompt's videos side by side."""

import base64
import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.scenes import Scene, Take, scenes_of
from runner.results.reports.comparison_report import comparison_report
from runner.results.reports.exports.charts import QUALITY_CAPTION, save_pictures
from runner.results.reports.exports.html import data_uri, element, escape, picture_html, section_html
from runner.results.reports.exports.mosaic import DIFFERENCE_GAIN, write_mosaic
from runner.results.reports.quality_report import quality_section
from runner.results.reports.report import Report
from runner.results.text import number

_VIEWS = {"side": "Side by side", "wipe": "Wipe", "difference": f"Difference × {DIFFERENCE_GAIN}"}


def page_pieces(comparison: Comparison) -> Iterator[str]:
    """A piece holds at most one prompt's videos, so that the page is never whole in memory."""
    with tempfile.TemporaryDirectory(prefix="vidbench-page-") as scratch:
        folder = Path(scratch)
        pictures = save_pictures(comparison, folder / "chart", left_out=["frames"])
        report = comparison_report(comparison, [one for one in pictures if one.caption != QUALITY_CAPTION])
        on_top = ("", quality_section(comparison).title)
        yield _opening(report)
        yield from (section_html(one, folder) for one in report.sections if one.title in on_top)
        yield from (picture_html(one, folder) for one in pictures if one.caption == QUALITY_CAPTION)
        if scenes := scenes_of(comparison):
            yield element("h2", "Videos, the worst first" if len(scenes) > 1 else "Videos")
        yield from (_scene_html(scene, folder / "mosaic.mp4") for scene in scenes)
        yield from (section_html(one, folder) for one in report.sections if one.title not in on_top)
        yield _closing()


def report_page(report: Report) -> str:
    return "".join([_opening(report), *(section_html(one, Path()) for one in report.sections), _closing()])


def _asset(suffix: str) -> str:
    return Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")


def _opening(report: Report) -> str:
    digest = base64.b64encode(hashlib.sha256(_asset(".js").encode()).digest()).decode()
    policy = (
        f"default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
{element("title", report.title)}
<style>{_asset(".css")}</style>
<body>
{element("h1", report.title)}
{"".join(element("p", line) for line in report.lead)}
"""


def _closing() -> str:
    return f"<script>{_asset('.js')}</script>\n</body>\n</html>\n"


def _scene_html(scene: Scene, path: Path) -> str:
    if (videos := scene.frames()) is None:
        return element("p", f"The frames of {scene.key} cannot be read.")
    layout = write_mosaic(scene, videos, path)
    facts = asdict(layout) | {"worst": round(scene.worst_place * (layout.frames - 1))}
    views = "".join(f'<button data-view="{view}">{label}</button>' for view, label in _VIEWS.items())
    of_a_comparison = f'<button class="worst">Worst frame</button>{views}' * (len(scene.takes) > 1)
    return f"""<section class="scene" {" ".join(f'data-{name}="{value}"' for name, value in facts.items())}>
<h3><span class="prompt">{escape(scene.key.prompt)}</span> {element("small", scene.key.details)}</h3>
<div class="controls"><button class="play">Play</button>
<input type="range" aria-label="Frame" min="0" max="{layout.frames - 1}" value="0"><output></output>
{of_a_comparison}</div>
<div class="takes">{"".join(f"<figure><canvas></canvas>{_caption(take)}</figure>" for take in scene.takes)}</div>
<video muted loop playsinline controls preload="none" src="{data_uri(path, "video/mp4")}"></video>
</section>
"""


def _caption(take: Take) -> str:
    gain, figures = take.row.speedup, ""
    if gain and take.score:
        figures = f"{gain.text}, {number(take.score.psnr_db)} dB, check {take.row.run.check_text}"
    return f"<figcaption>{element('b', take.row.name)} {escape(figures)}</figcaption>"
