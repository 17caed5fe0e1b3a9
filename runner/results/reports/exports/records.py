"""A comparison for programs: one record for each entry, as JSON or CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from runner.events import FORMAT, STEP_PARTS
from runner.redaction import for_others
from runner.results.analysis.comparison import Comparison, Row
from runner.results.analysis.fidelity import MEASURES, Fidelity
from runner.results.analysis.figures import SERVICE_FIGURES
from runner.results.analysis.gate import rule, rule_in, worst
from runner.results.analysis.h264 import h264_psnr_db
from runner.results.analysis.looks import LOOKS
from runner.results.analysis.pairing import Pairing
from runner.results.analysis.recommendation import Recommendation, recommendations
from runner.results.analysis.speedup import Speedup
from runner.results.analysis.videos import videos_of
from runner.results.reports.comparison_report import verdicts
from runner.results.reports.profile_report import step_parts
from runner.results.text import shareable, without_raw_controls

_FORMULA_STARTS = ("=", "+", "-", "@")
# Their columns come last, so that those of the first release keep their places.
_LATER_FIGURES = (
    *("flicker", "perceptual", "videos_per_gpu_hour", "cost_per_video"),
    *(f"worst_{measure.key}" for measure in MEASURES),
)
_LATEST_FIGURES = ("usual_step_ms", "computed_steps", "first_video_s", *(one.key for one in SERVICE_FIGURES))


def to_json(comparison: Comparison) -> str:
    rulings, found = rule(comparison), recommendations(comparison)
    # A matrix of prompts has an answer for each, which its rows give.
    only = found[0] if len(found) == 1 else None
    whole = {
        "format": FORMAT,
        "verdicts": verdicts(comparison, found, whole=True),
        "recommended": only and only.row and only.row.name,
        "fastest_exact": only and only.fastest_exact and only.fastest_exact.name,
        "gate": worst(rulings) if rulings else None,
        "rows": _whole_records(comparison),
        "differences": {name: values for name, *values in comparison.differences().rows},
    }
    return _as_json(whole)


def to_csv(comparison: Comparison) -> str:
    records = _records(comparison)
    return write_csv(list(records[0]), (record.values() for record in records))


def pairing_to_json(pairing: Pairing) -> str:
    pairs = [
        {
            "name": pair.name,
            "gate": worst(pair.rulings),
            "rows": _whole_records(pair.comparison) if pair.comparison else [],
        }
        for pair in pairing.pairs
    ]
    whole = {"format": FORMAT, "labels": pairing.labels, "verdicts": pairing.verdicts, "gate": worst(pairing.rulings)}
    return _as_json(whole | {"pairs": pairs})


def pairing_to_csv(pairing: Pairing) -> str:
    records: list[dict[str, Any]] = []
    for pair in pairing.pairs:
        found = _records(pair.comparison) if pair.comparison else [{}]
        records += [{"preset": pair.name} | record | {"gate": worst(pair.rulings)} for record in found]
    header = list(dict.fromkeys(name for record in records for name in record))
    return write_csv(header, (map(record.get, header) for record in records))


def _as_json(whole: dict[str, Any]) -> str:
    return without_raw_controls(msgspec.json.encode(for_others(msgspec.to_builtins(whole))).decode()) + "\n"


def write_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(_cell, row) for row in rows)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + shareable(value)


def _whole_records(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        record
        | {"runs": row.entry.runs, "frames_identical": _frames_identical(row), "by_video": _by_video(row.fidelity)}
        | {"yardsticks": row.yardsticks and {name: _by_video(one) for name, one in vars(row.yardsticks).items()}}
        | {"looks": comparison.looks.get(row.name)}
        for row, record in zip(comparison.rows, _records(comparison), strict=True)
    ]


def _by_video(fidelity: Fidelity) -> list[dict[str, Any]]:
    return [video.key._asdict() | {one.key: getattr(video, one.key) for one in MEASURES} for video in fidelity.videos]


def _records(comparison: Comparison) -> list[dict[str, Any]]:
    found = {name: one for one in recommendations(comparison) for name in one.qualities}
    return [_record(comparison, row, found[row.name]) for row in comparison.rows]


def _record(comparison: Comparison, row: Row, found: Recommendation) -> dict[str, Any]:
    looks = comparison.looks.get(row.name)
    run, gain = row.run, row.speedup or Speedup()
    figures = {figure.key: figure.value(row.entry) for figure in comparison.all_figures}
    worst_video = row.fidelity.worst_video()
    low, high = gain.interval or (None, None)
    rulings = rule_in(comparison, row)
    return {
        "name": row.name,
        "ids": [one.id for one in row.entry.runs],
        "baseline": row.speedup is None,
        "status": run.status,
        "check": run.check.verdict,
        "labels": run.labels,
        "label": run.label,
        "speedup": gain.ratio,
        "speedup_low": low,
        "speedup_high": high,
        "speedup_basis": gain.basis,
        "projected_speedup_low": (gain.projected or (None, None))[0],
        "projected_speedup_high": (gain.projected or (None, None))[1],
        "verdict": gain.reading,
        "note": gain.note,
        "on_frontier": row in comparison.frontier,
        **{key: value for key, value in figures.items() if key not in _LATER_FIGURES + _LATEST_FIGURES},
        "workload": run.workload,
        "hardware": run.hardware,
        "prompt": run.requests[0].prompt,
        "warnings": list(dict.fromkeys(warning for one in row.entry.runs for warning in one.warnings)),
        "command": run.command,
        "declared_check_limit": run.asked.check_limit or None,
        "gate": worst(rulings) if rulings else None,
        "overrides": run.overrides,
        **{key: value for key, value in figures.items() if key in _LATER_FIGURES},
        "videos": len(row.fidelity.videos) or len(videos_of(run)),
        "worst_prompt": worst_video and worst_video.key.prompt,
        "worst_seed": worst_video and worst_video.key.seed,
        "beyond_rounding_db": row.beyond_rounding_db,
        "baseline_name": comparison.baseline_of(row).name,
        "timed_by": run.facts.timed_by,
        "versions": run.versions,
        "user_note": run.note,
        **{f"{name.replace('-', '_').replace(' ', '_')}_ms": step_parts(run).get(name) for name in STEP_PARTS},
        **{key: figures[key] for key in _LATEST_FIGURES},
        "compile_cache": run.facts.compile_cache,
        "is_recommended": row is found.row,
        "quality": found.qualities[row.name].text,
        "other_recipe": list(row.recipe),
        **{look.key: looks.own.get(look.key) if looks else None for look in LOOKS},
        "complaints": looks.complaints if looks else [],
        "h264_psnr_db": h264_psnr_db(found.baseline.run) if row.fidelity.psnr_db is not None else None,
    }


def _frames_identical(row: Row) -> bool | None:
    """JSON has no infinity, which is the PSNR of identical frames."""
    return None if row.fidelity.psnr_db is None else row.fidelity.psnr_db == float("inf")
