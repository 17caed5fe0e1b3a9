"""The gate: is any run slower, larger or further from the baseline than its comparison's limits allow?"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from runner.results.analysis.comparison import Comparison, Row
from runner.results.analysis.entry import Entry
from runner.results.analysis.fidelity import LATENT_ERROR, PSNR, Fidelity, fidelity
from runner.results.analysis.limits import Limits
from runner.results.analysis.speedup import Speedup, speedup, why_incomparable, workload_difference
from runner.results.analysis.uncertainty import MOST_ROUNDS, rounds_to_settle
from runner.results.store import older
from runner.results.store.result import Result
from runner.results.store.service import least_for
from runner.results.text import gib, number
from runner.video_files import keeps_all_frames
from vidbench.errors import counted

# The mildest first.
Outcome = Literal["passed", "inconclusive", "larger", "slower", "failed"]

_TIMES = {"total": "total time", "denoise": "denoising time", "step": "time a step"}


@dataclass(frozen=True)
class Ruling:
    outcome: Outcome
    message: str
    # It holds a measured distance from the baseline against its limit.
    is_of_the_output: bool = False


def worst(rulings: Iterable[Ruling]) -> Outcome:
    return max((ruling.outcome for ruling in rulings), key=get_args(Outcome).index, default="passed")


def describe(rulings: list[Ruling]) -> list[str]:
    """The verdict, and then each ruling, the gravest first."""
    words = {"passed": "passed", "inconclusive": "INCONCLUSIVE"}
    ordered = sorted(rulings, key=lambda ruling: -get_args(Outcome).index(ruling.outcome))
    return [f"Gate: {words.get(worst(rulings), 'FAILED')}.", *(one.message for one in ordered)] if rulings else []


def rule(comparison: Comparison) -> list[Ruling]:
    rulings = (ruling for row in comparison.rows for ruling in rule_in(comparison, row))
    return list(dict.fromkeys(rulings))  # What is said of a baseline is said once.


def rule_in(comparison: Comparison, row: Row) -> list[Ruling]:
    """The limit on waiting needs no baseline, so it holds for one too, unless that is a benchmark beside load tests."""
    if row.speedup:
        return list(rule_on(row, comparison.baseline_of(row), comparison.limits))
    most_s = comparison.limits.most_p95_s
    if most_s is not None and (row.run.service or len(comparison.rows) == 1):
        return list(rule_on(row, row, Limits(most_p95_s=most_s)))
    return []


def rule_on(row: Row, baseline: Row, limits: Limits) -> Iterator[Ruling]:
    """A neighbour on the GPU or the host is ruled on even where there is no limit."""
    if limits.given and (failed := [one for one in (baseline, row) if one.entry.has_failed]):
        yield from (Ruling("failed", _describe_failure(one)) for one in failed)
        return
    for one in (baseline, row) if limits.given else ():
        if one.entry.cut_short:
            last = one.entry.cut_short[-1]
            yield Ruling("inconclusive", f"A round of {one.name} is {last.status} ({last.id}). Add --resume to finish.")
        if lost := sum(run.service.failed for run in one.entry.runs if run.service):
            yield Ruling("failed", f"{one.name} had {counted(lost, 'failed request')}.")
        yield from _on_an_unchecked_output(one)
    if crowded := {one.name: run.disturbance for one in (baseline, row) for run in one.entry.runs if run.disturbance}:
        cause = f"{' and '.join(dict.fromkeys(crowded.values()))} during {' and '.join(crowded)}"
        yield Ruling("inconclusive", f"{row.name} is inconclusive: {cause}. Run again with --wait-idle.")
    elif limits.slower_percent is not None:
        yield _on_speed(row, baseline.entry, limits.slower_percent)
    if limits.most_p95_s is not None:
        yield on_waiting(row, limits.most_p95_s)
    if limits.memory_percent is not None:
        yield _on_memory(row, baseline.entry, limits.memory_percent)
    if limits.bound_quality and row.recipe:
        cause = f"it is another recipe, which differs in {', '.join(row.recipe)}"
        yield Ruling("inconclusive", f"A gate does not judge the output of {row.name}: {cause}.")
    elif limits.bound_quality:
        yield from on_output(row, baseline.entry, limits)


def on_waiting(row: Row, most_s: float) -> Ruling:
    services = [run.service for run in row.entry.runs if run.service]
    if not (waits := [one.latency_s.p95 for one in services if one.latency_s.p95 is not None]):
        return Ruling("inconclusive", f"{row.name} has no 95th percentile, which only a load test gives.")
    found = f"its 95th percentile is {number(max(waits))} s, and the limit is {most_s:g} s"
    if max(waits) > most_s:
        return Ruling("slower", f"{row.name} misses: {found}.")
    if sum(one.completed for one in services) < least_for(95):
        return Ruling("inconclusive", f"{row.name} has too few videos to tell: {found}. It needs {least_for(95)}.")
    return Ruling("passed", f"{row.name} passes: {found}.")


def _on_an_unchecked_output(row: Row) -> Iterator[Ruling]:
    """A check that was asked for and could not judge is a doubt. One that nobody asked for is only a fact."""
    run = row.run
    if run.status != "ok" or run.check.verdict != "unchecked":
        return
    if not run.kind.has_ranks:
        yield Ruling("passed", f"The output check did not look at {row.name}, which is another program.")
    elif not run.asked.check:
        yield Ruling("passed", f"The output check did not look at {row.name}, because it was turned off.")
    else:
        yield Ruling("inconclusive", f"{row.name} is inconclusive, because its output is unchecked. {run.check.reason}")


def _describe_failure(row: Row) -> str:
    run = row.run
    if run.check.verdict == "failed":
        return f"{row.name} failed its output check ({run.id})."
    return f"{row.name} did not succeed ({run.id}){f': {run.error.message.splitlines()[0]}' if run.error else '.'}"


def _on_speed(row: Row, baseline: Entry, allowed_percent: float) -> Ruling:
    """A faster decode must not hide slower denoising, so both are held to the limit."""
    gain = row.speedup
    assert gain is not None
    if gain.ratio is None:
        return Ruling("inconclusive", f"{row.name} cannot be compared: {gain.note}.")
    if obstacle := workload_difference(baseline.lead, row.run):
        return Ruling("inconclusive", f"{row.name} cannot be compared: {obstacle}.")
    if "num_inference_steps" in row.recipe:
        return Ruling("inconclusive", f"{row.name} cannot be compared: the workloads differ in num_inference_steps.")
    gains = {one.basis: one for one in (gain, speedup(baseline, row.entry, "denoise"))}.values()
    if any(one.interval is None for one in gains):
        return Ruling("inconclusive", f"{row.name} has no verdict from one repeat. Use --repeats 3, or --rounds 3.")
    changes = {_TIMES[one.basis or "total"]: _change_percent(one) for one in gains}
    found = ", and its ".join(
        f"{name} {'' if place else 'changed '}by {change:+.1f}% ({least:+.1f}% to {most:+.1f}%)"
        for place, (name, (change, most, least)) in enumerate(changes.items())
    )
    found = f"its {found}. {allowed_percent:g}% is allowed"
    if any(least > allowed_percent for *_, least in changes.values()):
        return Ruling("slower", f"{row.name} is slower: {found}.")
    if over := [one for one in gains if _change_percent(one)[0] > allowed_percent]:
        rounds = min(len(baseline.runs), len(row.entry.runs))
        needed = min(rounds_to_settle(one.interval or (1, 1), rounds, allowed_percent) for one in over)
        advice = f"--rounds {needed} would" if needed <= MOST_ROUNDS else f"not even {MOST_ROUNDS} rounds would"
        return Ruling("inconclusive", f"{row.name} may be slower: {found}. At this noise, {advice} settle it.")
    if gain.basis != "total":
        return Ruling("inconclusive", f"{row.name} cannot be compared as a whole: {gain.note}.")
    hidden = max(0, *(most for _, most, _ in changes.values()))
    return Ruling("passed", f"{row.name} passes: {found}. The noise could hide a slowdown of up to {hidden:.1f}%.")


def _change_percent(gain: Speedup) -> list[float]:
    assert gain.ratio and gain.interval
    return [100 * (1 / ratio - 1) for ratio in (gain.ratio, *gain.interval)]


def _on_memory(row: Row, baseline: Entry, allowed_percent: float) -> Ruling:
    before, after = baseline.device_peak_bytes, row.entry.device_peak_bytes
    if baseline.lead.service and row.run.service:
        before, after = baseline.lead.peak_footprint_bytes, row.run.peak_footprint_bytes
    obstacle = why_incomparable(baseline.lead, row.run) or workload_difference(baseline.lead, row.run)
    if (baseline.lead.facts.device, baseline.lead.facts.weights) != (row.run.facts.device, row.run.facts.weights):
        obstacle = obstacle or "they differ in device or weights"
    if baseline.lead.runs_encoders != row.run.runs_encoders and row.run.asked.scope != "forward":
        obstacle = obstacle or "only one of the two has its encoders"
    if baseline.lead.asked.scope != row.run.asked.scope:
        obstacle = obstacle or "only one of the two decodes"
    if obstacle or not (before and after):
        return Ruling("inconclusive", f"{row.name}'s memory cannot be compared: {obstacle or 'it is unknown'}.")
    change = 100 * (after / before - 1)
    found = f"its peak went from {gib(before)} to {gib(after)} GiB, by {change:+.1f}%. {allowed_percent:g}% is allowed"
    if change > allowed_percent:
        return Ruling("larger", f"{row.name} needs more memory: {found}.")
    return Ruling("passed", f"{row.name} passes: {found}.")


def on_output(row: Row, baseline: Entry, limits: Limits) -> Iterator[Ruling]:
    """The worst video of every round is held to the limits."""
    if obstacle := why_incomparable(baseline.lead, row.run):
        yield Ruling("inconclusive", f"{row.name}'s output is not judged: {obstacle}.")
        return
    scores = [fidelity(baseline.lead, run) for run in row.entry.runs]
    # Each with the sign that makes more of it worse.
    for name, measure, limit, sign, unit in (
        ("PSNR", PSNR, limits.min_psnr_db, -1, " dB"),
        ("latent error", LATENT_ERROR, limits.max_latent_error, 1, ""),
    ):
        if limit is None:
            continue
        values = [(getattr(video, measure.key), video.key) for one in scores for video in one.videos]
        known = [(sign * value, key) for value, key in values if value is not None]
        furthest, key = max(known, default=(-math.inf, None))
        found = f"its {name} against the baseline is {number(sign * furthest)}{unit}"
        if len(scores[0].videos) > 1:
            found += f" in its worst video ({key})"
        found += f", and the limit is {limit:g}{unit}"
        if furthest > sign * limit:
            yield Ruling("failed", f"{row.name} misses: {found}.", is_of_the_output=True)
        elif any(one.mean(measure) is None for one in scores):
            cause = (
                next(filter(None, (one.note for one in scores)), "")
                or f"a run has no usable {'frames' if unit else 'latents'}, as in a narrower scope"
            )
            yield Ruling("inconclusive", f"{row.name} has no {name} against the baseline: {cause}.")
        elif measure is PSNR and (lack := _missing_frames([baseline.lead, *row.entry.runs], scores)):
            yield Ruling("inconclusive", f"{row.name}'s PSNR is not of all its frames: {lack}.")
        else:
            yield Ruling("passed", f"{row.name} passes: {found}.", is_of_the_output=True)


def _missing_frames(runs: list[Result], scores: list[Fidelity]) -> str:
    """A fault may be in any frame. Only the noise of a large model's random weights is never kept whole."""
    if any(older.kept_only_a_sample(run.settings) for run in runs):
        return ""
    expected = len(runs[0].requests) * runs[0].asked.batch_size
    if fewer := [len(one.videos) for one in scores if len(one.videos) < expected]:
        return f"only {fewer[0]} of its {expected} videos have frames"
    partial = [video for one in scores for video in one.videos if video.frames and not video.has_all_frames]
    if partial and all(keeps_all_frames(run.asked) for run in runs):
        return f"some of the {runs[0].facts.num_frames} frames of {partial[0].key} are missing on one side"
    return ""
