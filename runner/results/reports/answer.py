"""What a comparison says first: which run to ship, and one table of what each gives up."""

from collections.abc import Iterator
from math import inf

from runner.results.analysis.comparison import Comparison, Row
from runner.results.analysis.figures import computed_steps
from runner.results.analysis.h264 import h264_psnr_db
from runner.results.analysis.limits import Limits
from runner.results.analysis.recommendation import Quality, Recommendation, ranked_ratio
from runner.results.reports.commands import measuring_commands
from runner.results.reports.report import Section
from runner.results.reports.service_report import load_answer, service_table
from runner.results.reports.usage import usage_section
from runner.results.store.result import Result
from runner.results.table import Table
from runner.results.text import gib, number
from vidbench.errors import counted
from vidbench.settings.schema import LORA_SETTINGS, SCHEDULE_ARGUMENTS, TRANSFORMER_FILES
from vidbench.techniques import losses_of, may_skip_unseen

_NAMES_SHOWN = 5
_LOSSES = {
    **dict.fromkeys(("quantize", "layerwise_casting", "fa3_fp8", "ulysses_fp8"), "precision (FP8)"),
    "sage": "precision (INT8)",
    "tf32": "precision (TF32)",
    "vae_dtype": "precision in the decoder",
    "vae_tiling": "tiled decoding",
}


def answer_lines(comparison: Comparison, found: Recommendation) -> list[str]:
    others = comparison.held_against(found.baseline)
    if comparison.is_of_load_tests:
        return [load_answer([found.baseline, *others], comparison.limits.most_p95_s)]
    if not others:
        return []
    lines = [_advice(found, others, comparison.limits)]
    if (tied := found.tied_with) and (chosen := found.row):
        is_equal = chosen is found.baseline and found.qualities[tied.name] is Quality.EXACT
        reason = "needs no change" if is_equal else "gives up less"
        lines[0] += f" Noise cannot separate it from {tied.name}, and it {reason}."
    if (exact := found.fastest_exact) and exact not in (found.row, found.baseline, found.tied_with):
        lines.append(f"The fastest exact run is {exact.name}, at {ranked_ratio(exact):.2f}×.")
    lossy = [row for row in _faster(found, others, Quality.LOSSY) if row is not found.tied_with]
    if lossy and not comparison.limits.bound_quality:
        named = _listed([f"{row.name} ({number(row.fidelity.worst())} dB)" for row in lossy])
        lines.append(f"Faster, but lossy: {named}. With --min-psnr, say how much you would accept.")
    if unknown := _faster(found, others, Quality.UNKNOWN):
        lines.append(f"Faster, but of unknown quality: {_listed([row.name for row in unknown])}.")
    return lines


def _advice(found: Recommendation, others: list[Row], limits: Limits) -> str:
    row, baseline = found.row, found.baseline.name
    if row is None:
        if not any(map(ranked_ratio, others)) or not ranked_ratio(found.baseline):
            return f"Nothing is recommended: no run has a measured time that can be held against {baseline}'s."
        return f"Nothing is recommended: no run is known to {'meet the limits' if limits.given else 'be exact'}."
    if row.speedup is None or row.speedup.ratio is None:
        which = "meets the limits" if limits.given else "is exact or within rounding"
        return f"Keep {baseline}: no run that {which} is clearly faster."
    pace = f"{row.speedup.ratio:.2f}× as fast as {baseline}{' in denoising' if row.speedup.basis == 'denoise' else ''}"
    quality = found.qualities[row.name]
    if quality is not Quality.LOSSY:
        return f"Use {row.name}: {pace}, and {quality.text}."
    count = len(row.fidelity.videos)
    subject = f"the worst of its {count} videos" if count > 1 else "its video"
    limit = "" if limits.min_psnr_db is None else f" (your limit: {limits.min_psnr_db:g})"
    return f"Use {row.name}: {pace}, and {subject} is {number(row.fidelity.worst())} dB from {baseline}'s{limit}."


def _faster(found: Recommendation, others: list[Row], quality: Quality) -> list[Row]:
    least = ranked_ratio(found.row) if found.row else 1.0
    faster = [row for row in others if found.qualities[row.name] is quality and (ranked_ratio(row) or 0) > (least or 1)]
    return sorted(faster, key=_place)


def _place(row: Row) -> tuple[float, str]:
    return -(ranked_ratio(row) or 0), row.name


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def ranked_rows(comparison: Comparison, found: Recommendation) -> list[Row]:
    """The fastest first."""
    return sorted([found.baseline, *comparison.held_against(found.baseline)], key=_place)


def ranking_table(comparison: Comparison, found: Recommendation) -> Table:
    if comparison.is_of_load_tests:
        return service_table([found.baseline, *comparison.held_against(found.baseline)])
    rows = ranked_rows(comparison, found)
    has_other_hardware = len({row.run.hardware for row in rows}) > 1
    cost = next(figure for figure in comparison.all_figures if figure.key == "cost_per_video")
    header = ["Run", "Speed-up", "Quality", "Video, s", "GiB", "Steps", "Gives up", cost.heading, "Hardware"]
    cells = [
        [
            row.name,
            _speedup_cell(row),
            quality_cell(row, found),
            number(row.entry.mean(lambda run: run.total_s)),
            gib(row.run.footprint_bytes) if row.run.footprint_bytes else "",
            _steps_cell(row.run),
            _given_up(row, found),
            cost.text(row.entry) if cost.value(row.entry) else "",
            row.run.hardware if has_other_hardware else "",
        ]
        for row in rows
    ]
    return Table(header, cells).without_empty_columns()


def _speedup_cell(row: Row) -> str:
    if (gain := row.speedup) is None:
        return "baseline"
    if gain.had_neighbour:
        return "inconclusive"
    return f"{gain.text} ±{(gain.interval[1] - gain.interval[0]) / 2:.2f}" if gain.interval else gain.text


def quality_cell(row: Row, found: Recommendation) -> str:
    quality, worst = found.qualities[row.name], row.fidelity.worst()
    if quality is Quality.FAILED:
        return "FAILED" if row.entry.has_failed else row.run.status
    has_figure = worst is not None and worst < inf and row.run.asked.weights != "random"
    text = quality.text
    if has_figure and (quality is Quality.LOSSY or row.name in found.missing):
        text += f", {number(worst)} dB"
    return f"{text} ✗" if row.name in found.missing else text


def _steps_cell(run: Result) -> str:
    computed = computed_steps(run)
    return "" if computed is None or run.asked.scope == "forward" else f"{number(computed)} of {run.facts.steps}"


def _given_up(row: Row, found: Recommendation) -> str:
    run, quality = row.run, found.qualities[row.name]
    if quality is Quality.FAILED:
        return ""
    parts = [f"another recipe: {', '.join(_of_the_recipe(run, name) for name in row.recipe)}"] if row.recipe else []
    skipped = run.facts.steps - (computed_steps(run) or run.facts.steps)
    words = _LOSSES | {
        "computed_steps": f"{number(skipped)} forecast steps",
        "step_cache": f"{number(skipped)} cached steps" if skipped else "cached steps",
        "sparse_attention": f"{1 - run.asked.sparse_attention:.0%} of attention",
    }
    parts += [words.get(loss.name, loss.name) for loss in losses_of(run.actual) if quality is not Quality.EXACT]
    if run.facts.dtype not in (found.baseline.run.facts.dtype, "float32") and not run.service:
        parts.append(f"precision ({run.facts.dtype})")
    if not run.kind.has_ranks:
        parts.append("unknown: another program")
    elif may_skip_unseen(run.asked):
        if skipped and not (run.asked.computed_steps or run.asked.step_plan):
            parts.append(words["step_cache"])
        parts.append("accuracy in its own code" if run.asked.check_limit else "unknown: its own code is unchecked")
    text = "; ".join(dict.fromkeys(parts)) or ("nothing" if quality is Quality.EXACT else "unknown")
    return text[0].upper() + text[1:]


def _of_the_recipe(run: Result, name: str) -> str:
    if name == "num_inference_steps":
        return counted(run.asked.num_inference_steps, "step")
    if name in (*LORA_SETTINGS, *TRANSFORMER_FILES, *SCHEDULE_ARGUMENTS):
        return f"other {name}"
    return f"{name} {getattr(run.asked, name) or 'as published'}"


def scale_lines(comparison: Comparison, found: Recommendation) -> Iterator[str]:
    baseline = found.baseline
    if not any(row.fidelity.psnr_db is not None for row in comparison.held_against(baseline)):
        return
    sticks = baseline.yardsticks if baseline.run.asked.weights != "random" else None
    marks = {
        f"saving {baseline.name}'s video as H.264": h264_psnr_db(baseline.run),
        "other rounding": sticks.rounding.worst() if sticks else None,
        "another seed": sticks.other_seed.psnr_db if sticks else None,
    }
    if known := [f"{name} gives {number(db)} dB" for name, db in marks.items() if db is not None]:
        yield f"For scale: {', '.join(known)}."


def measuring_section(comparison: Comparison, found: Recommendation) -> Section:
    unknown = _faster(found, comparison.held_against(found.baseline), Quality.UNKNOWN)
    ours = [row for row in unknown if row.run.kind.has_ranks]
    points = []
    if programs := [row.name for row in unknown if row not in ours and not row.run.service]:
        points.append(
            f"The videos of {_listed(programs)} can be measured only from the baseline's noise: "
            "see vidbench.measure and command_same_noise."
        )
    commands = measuring_commands(found.baseline, ours) if ours else []
    return Section("To measure the unknown quality", points=points, commands=commands)


def shipping_section(found: Recommendation) -> Section:
    """Only ever for the recommended run."""
    return usage_section(found.row.run, found.row.name, found.row.recipe) if found.row else Section("")
