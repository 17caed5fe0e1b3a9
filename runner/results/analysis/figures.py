"""Each figure of a run, declared once with its label and unit. docs/method.md says how each is found."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean, quantiles, stdev

from runner.card_models import peak_tflops
from runner.results.analysis.entry import Entry
from runner.results.store.result import Result
from runner.results.store.service import PERCENTILES
from runner.results.store.summarize import TIMED_PHASES
from runner.results.text import number
from vidbench.techniques import does_unknown_work, losses_of, may_skip_unseen

# NVML's power is an average over about a second, so a short window gives nonsense.
_LEAST_ENERGY_WINDOW_S = 5
_LEAST_UNSPLIT_S = 0.01


@dataclass(frozen=True)
class Figure:
    """`of_run` is averaged over an entry's rounds. `of_entry` is for a figure that needs all their samples at once."""

    key: str
    label: str
    unit: str
    of_run: Callable[[Result], float | None] | None = None
    of_entry: Callable[[Entry], float | None] | None = None
    headline: bool = False
    # Of the worst among several videos.
    of_the_worst: bool = False

    @property
    def heading(self) -> str:
        return f"{self.label}, {self.unit}" if self.unit else self.label

    def value(self, entry: Entry) -> float | None:
        return entry.mean(self.of_run) if self.of_run else self.of_entry(entry) if self.of_entry else None

    def text(self, entry: Entry) -> str:
        return number(self.value(entry))


def _scaled(value: float | None, unit: float) -> float | None:
    return None if value is None else value / unit


def _totals(entry: Entry) -> list[float]:
    return [seconds for run in entry.runs for seconds in run.repeat_s["total"]]


def computed_steps(run: Result) -> float | None:
    """Runs from before they were counted computed all, unless something could skip them."""
    if run.computed_steps is not None:
        return int(run.computed_steps) if run.computed_steps.is_integer() else run.computed_steps
    is_whole = run.status == "ok" and run.asked.step_cache == "none" and not may_skip_unseen(run.asked)
    return run.facts.steps if is_whole and run.kind.makes_the_videos else None


def _statistic(
    samples: Callable[[Entry], list[float]], compute: Callable[[list[float]], float]
) -> Callable[[Entry], float | None]:
    return lambda entry: compute(values) if len(values := samples(entry)) > 1 else None


def _step_percentile(percent: int) -> Callable[[Entry], float | None]:
    return _statistic(Entry.timed_steps, lambda steps: quantiles(steps, n=100, method="inclusive")[percent - 1])


def _tflops(run: Result) -> float | None:
    """For each device."""
    flops = run.facts.flops_per_step
    if not flops or not run.denoise_s or does_unknown_work(run.actual):
        return None
    return float(flops * run.facts.steps / run.denoise_s / 1e12 / (len(run.cards) or 1))


def _share_of_peak(run: Result) -> float | None:
    """None where part of the work is done in 8 bits, because then no one peak applies."""
    if any(loss.in_8_bits for loss in losses_of(run.actual)):
        return None
    peaks = {peak_tflops(card, run.facts.dtype) for card in run.cards}
    peak, achieved = peaks.pop() if len(peaks) == 1 else None, _tflops(run)
    return 100 * achieved / peak if peak and achieved else None


def _joules(run: Result) -> float | None:
    watts = [card.mean_power_w for card in run.gpus if card.mean_power_w is not None]
    if run.facts.timed_by not in (None, "clock", "measure"):
        return None  # Its readings include the loading, and its time does not.
    if not (seconds := _seconds_a_video(run)) or not watts or len(watts) < len(run.cards):
        return None
    videos = len(run.repeat_s["total"]) * run.asked.batch_size
    return sum(watts) * seconds if videos * seconds >= _LEAST_ENERGY_WINDOW_S else None


def _seconds_a_video(run: Result) -> float | None:
    """Of the cards' time. Under load, that is not a request's wait."""
    if run.service:
        return 3600 / run.service.videos_per_hour if run.service.videos_per_hour else None
    return run.total_s / run.asked.batch_size if run.total_s and not run.projection else None


def _of_the_service(key: str, label: str, unit: str, field: str) -> Figure:
    return Figure(key, label, unit, lambda run: attrgetter(field)(run.service) if run.service else None)


def _decoder_psnr(run: Result) -> float | None:
    error = next((measure.error for measure in run.check.measures if measure.name == "decode"), None)
    return -20 * math.log10(error) if error else None


def _worst_step_error(entry: Entry) -> float | None:
    return max((error for _, error in error_by_step(entry)), default=None)


def _gpu_seconds(run: Result) -> float | None:
    return seconds * len(run.cards) if (seconds := _seconds_a_video(run)) and run.cards else None


def _videos_a_gpu_hour(run: Result) -> float | None:
    """Ranks that share a card, and a miniature, say nothing about it."""
    seconds = None if {"tiny", "shared GPU"} & set(run.labels) else _gpu_seconds(run)
    return 3600 / seconds if seconds and run.status == "ok" else None


def _cost(run: Result) -> float | None:
    videos = _videos_a_gpu_hour(run)
    return run.asked.gpu_hour_price / videos if videos and run.asked.gpu_hour_price else None


def _projected_ms(end: int) -> Callable[[Result], float | None]:
    return lambda run: run.projection.step_ms[end] if run.projection else None


def _compile_seconds(cache: str) -> Callable[[Result], float | None]:
    return lambda run: run.compile_s if (run.facts.compile_cache or "cold") == cache else None


_GIB = 2**30

SERVICE_FIGURES = (
    _of_the_service("completed_requests", "Completed", "", "completed"),
    _of_the_service("failed_requests", "Failed", "", "failed"),
    *(_of_the_service(f"latency_p{one}_s", f"p{one}", "s", f"latency_s.p{one}") for one in PERCENTILES),
    _of_the_service("videos_per_hour", "Videos an hour", "", "videos_per_hour"),
    _of_the_service("server_s", "Server's own", "s", "server_s"),
    _of_the_service("polling_s", "Polling adds at most", "s", "polling_s"),
)
FIGURES = (
    *SERVICE_FIGURES,
    Figure("total_s", "Total", "s", lambda run: run.total_s, headline=True),
    Figure("mean_total_s", "Mean", "s", of_entry=_statistic(_totals, fmean), headline=True),
    Figure("total_deviation_s", "Deviation", "s", of_entry=_statistic(_totals, stdev), headline=True),
    Figure("encode_s", "Encode", "s", lambda run: run.encode_s),
    Figure("denoise_s", "Denoise", "s", lambda run: run.denoise_s),
    Figure("decode_s", "Decode", "s", lambda run: run.decode_s),
    Figure("decoder_psnr_db", "Decoder against stock", "dB", _decoder_psnr),
    Figure("worst_step_error", "Worst audited step", "", of_entry=_worst_step_error),
    Figure("median_step_ms", "Median step", "ms", lambda run: run.median_step_ms),
    Figure("usual_step_ms", "Step", "ms", lambda run: run.usual_step_ms, headline=True),
    Figure("computed_steps", "Steps computed", "", computed_steps),
    Figure("projected_least_step_ms", "Projected step, most overlap", "ms", _projected_ms(0), headline=True),
    Figure("projected_most_step_ms", "Projected step, no overlap", "ms", _projected_ms(1), headline=True),
    Figure("mean_step_ms", "Mean step", "ms", of_entry=_statistic(Entry.timed_steps, fmean)),
    Figure("step_deviation_ms", "Step deviation", "ms", of_entry=_statistic(Entry.timed_steps, stdev)),
    Figure("step_p5_ms", "Step, 5th percentile", "ms", of_entry=_step_percentile(5)),
    Figure("step_p95_ms", "Step, 95th percentile", "ms", of_entry=_step_percentile(95)),
    Figure("peak_memory_gib", "Peak memory", "GiB", lambda run: _scaled(run.peak_memory_bytes, _GIB), headline=True),
    Figure("footprint_gib", "Footprint", "GiB", lambda run: _scaled(run.peak_footprint_bytes, _GIB), headline=True),
    Figure("peak_denoise_gib", "Peak in denoise", "GiB", lambda run: _scaled(run.peak_denoise_memory_bytes, _GIB)),
    Figure("peak_reserved_gib", "Peak reserved", "GiB", lambda run: _scaled(run.peak_reserved_bytes, _GIB)),
    Figure("peak_host_gib", "Host memory", "GiB", lambda run: _scaled(run.peak_host_bytes, _GIB)),
    Figure("parameters_b", "Parameters", "billions", lambda run: _scaled(run.facts.parameters, 1e9)),
    Figure("step_tflop", "Work a step", "TFLOP", lambda run: _scaled(run.facts.flops_per_step, 1e12)),
    Figure("tflops", "Achieved", "TFLOP/s", _tflops),
    Figure("share_of_peak_percent", "Share of peak", "%", _share_of_peak),
    Figure("energy_j", "Energy a video", "J", _joules),
    Figure("gpu_seconds", "GPU time a video", "s", _gpu_seconds),
    Figure("videos_per_gpu_hour", "Videos an hour for each GPU", "", _videos_a_gpu_hour),
    Figure("cost_per_video", "Cost a video", "", _cost, headline=True),
    Figure("load_s", "Load", "s", lambda run: run.load_s),
    Figure("warmup_s", "Warm-up", "s", lambda run: run.warmup_s),
    Figure("first_video_s", "First video", "s", lambda run: run.first_video_s),
    Figure("cold_compile_s", "Cold compile", "s", _compile_seconds("cold")),
    Figure("warm_compile_s", "Warm compile", "s", _compile_seconds("warm")),
    Figure("recompiles", "Recompiles", "", lambda run: len(run.recompiles) if run.compile_s else None),
)


def known_figures(entries: list[Entry], figures: tuple[Figure, ...] = FIGURES) -> list[Figure]:
    """Those that at least one of the entries has."""
    return [figure for figure in figures if any(figure.value(entry) is not None for entry in entries)]


def seconds_by_phase(entry: Entry) -> dict[str, float]:
    """`unsplit` is the time of a command that it puts in no phase."""
    seconds = {phase: entry.mean(attrgetter(f"{phase}_s")) or 0 for phase in TIMED_PHASES}
    rest = (entry.mean(attrgetter("total_s")) or 0) - sum(seconds.values())
    return seconds | {"unsplit": rest if not entry.lead.kind.has_ranks and rest > _LEAST_UNSPLIT_S else 0}


def error_by_step(entry: Entry) -> list[tuple[float, float]]:
    """Steps count from 1. Each has its worst error in any repeat and round."""
    worst: dict[float, float] = {}
    for one in (step for run in entry.runs for step in run.check.steps):
        if one.error is not None and one.against == "stock":
            worst[one.step + 1] = max(one.error, worst.get(one.step + 1, 0))
    return sorted(worst.items())
