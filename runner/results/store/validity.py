"""Reasons to doubt a run's figures, each with its cause."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median

from runner import events
from runner.card_models import peak_tflops
from runner.results.store.service import service_warnings
from runner.results.store.state import RunState
from vidbench.settings.sizes import size_in_bytes, size_text
from vidbench.techniques import losses_of, techniques_on

# A busy card is always at its power cap, so that is no reason.
SLOWDOWNS = ("hardware slowdown", "software thermal", "hardware thermal", "power brake")
_LOST_CORES, _SATURATED_PERCENT = 0.15, 95
_STEPPED_SHARE = 0.5
_DRIFT = 0.03
_SPREAD = 0.05
STRAGGLING = 0.1
_STRAGGLING_SHARE_OF_STEPS = 0.8


def warnings(state: RunState, denoise_s: list[float]) -> list[str]:
    return [
        *state.warnings,
        *service_warnings(state.served),
        *_compiler(state),
        *_cards(state),
        *_host(state),
        *_plugin(state, denoise_s),
        *([] if _time_depends_on_the_prompt(state) else _steadiness(denoise_s)),
        *_beyond_the_peak(state, denoise_s),
        *_straggler(state),
        *_nodes(state),
        *_settings(state),
        *_memory_limit(state),
    ]


def _compiler(state: RunState) -> Iterator[str]:
    incidents = state.compile_events
    timed = [event for event in incidents if event.repeat is not None]
    if recompiles := [event for event in timed if isinstance(event, events.Recompiled)]:
        first = recompiles[0]
        count = f"{len(recompiles)} recompiles" if len(recompiles) > 1 else "A recompile"
        yield f"{count} in the timed repeats, first of {first.function}: {first.reason}"
    elif seconds := sum(event.seconds for event in timed if isinstance(event, events.Compiled) and event.rank == 0):
        yield f"The timed repeats include {seconds:.1f} s of compiling. Raise warmup_steps."
    fallbacks = {event.function: event.reason for event in incidents if isinstance(event, events.FellBack)}
    for function, reason in fallbacks.items():
        yield f"{function} fell back to eager: {reason}"
    built = any(isinstance(event, events.Compiled) and event.graphs for event in incidents)
    if state.facts.compile_mode != "none" and state.timed_steps() and not built:
        yield "Compiling built no graph, so this run was eager. Is TORCH_COMPILE_DISABLE set, or does a plugin skip it?"


def _cards(state: RunState) -> Iterator[str]:
    for gpu in sorted(state.gpu_samples):
        samples = state.timed_gpu_samples(gpu)
        slowed = Counter(why for sample in samples for why in sample.throttle_reasons or [] if why in SLOWDOWNS)
        for reason, count in slowed.items():
            yield f"GPU {gpu} was throttled ({reason}) in {count} of {len(samples)} readings."
        if shared := sum(bool(sample.other_processes) for sample in samples):
            yield f"Another process was using GPU {gpu} in {shared} of {len(samples)} readings."


def busy_host_cores(state: RunState) -> float:
    """The cores that other work took from the timed repeats. 0 if that is little, or the cards never waited."""
    lost = [one.lost_cores for one in state.while_timed(state.host_samples) if one.lost_cores is not None]
    if not lost or fmean(lost) < _LOST_CORES:
        return 0.0
    cards = [[one.utilization_percent for one in state.timed_gpu_samples(card)] for card in list(state.gpu_samples)]
    loads = [fmean(known) for readings in cards if (known := [one for one in readings if one is not None])]
    return 0.0 if loads and min(loads) >= _SATURATED_PERCENT else fmean(lost)


def _host(state: RunState) -> Iterator[str]:
    if cores := busy_host_cores(state):
        yield f"The host was busy: other work took {cores:.1f} cores that the timed repeats were waiting for."


def _plugin(state: RunState, denoise_s: list[float]) -> Iterator[str]:
    if seconds := state.facts.new_input_encode_s:
        yield f"The plugin remembers what it has encoded, so each repeat counts the {seconds:.3g} s of a new prompt."
    stepped_s = sum(map(sum, state.timed_steps()[: len(denoise_s)])) / 1000
    if state.asked.plugin and not state.asked.profile and stepped_s < _STEPPED_SHARE * sum(denoise_s):
        yield (
            f"The steps add up to only {stepped_s / sum(denoise_s):.0%} of the denoising time, so the plugin works "
            "outside them. Go by the denoising time, as speed-ups do."
        )


def _time_depends_on_the_prompt(state: RunState) -> bool:
    return len(state.requests) > 1 and any(loss.skips_by_the_data for loss in losses_of(state.actual))


def _steadiness(seconds: list[float]) -> Iterator[str]:
    """By repeats and not by steps, which a cache or a second transformer makes unequal on purpose."""
    if len(seconds) < 2:
        return
    spread = (max(seconds) - min(seconds)) / median(seconds)
    one_way = len(seconds) > 2 and len({later > earlier for earlier, later in pairwise(seconds)}) == 1
    if one_way and spread > _DRIFT:
        yield f"Drift: denoising time changed by {seconds[-1] / seconds[0] - 1:+.0%}, the same way in every repeat."
    elif spread > _SPREAD:
        yield f"High variance: the slowest and the fastest repeat are {spread:.0%} apart in denoising."


def _beyond_the_peak(state: RunState, denoise_s: list[float]) -> Iterator[str]:
    settings, flops, cards = state.actual, state.facts.flops_per_step, state.environment.get("devices", [])
    peaks = [peak_tflops(card, settings.dtype) or 0 for card in cards]
    skips_openly = settings.check_limit or any(technique.skips_work for technique in techniques_on(settings))
    if skips_openly or not (denoise_s and flops and peaks and all(peaks)):
        return
    peak = sum(peaks) * (2 if any(loss.in_8_bits for loss in losses_of(settings)) else 1)
    if (achieved := flops * state.facts.steps / min(denoise_s) / 1e12) > peak:
        yield (
            f"Too fast to be true: stock's work in this time is {achieved:,.0f} TFLOP/s, and the hardware's peak is "
            f"{peak:,}. Something skips work. If your code means to, declare that with check_limit."
        )


def _straggler(state: RunState) -> Iterator[str]:
    """Collectives make all ranks' steps equally long. The straggler is the one that the others wait for."""
    busy = {number: rank.busy_ms for number, rank in state.ranks.items()}
    steps = list(zip(*busy.values(), strict=False))
    if len(busy) < 2 or not steps:
        return
    for rank, leads in zip(busy, zip(*map(leads_over_the_others, steps), strict=True), strict=True):
        if fmean(lead > STRAGGLING for lead in leads) >= _STRAGGLING_SHARE_OF_STEPS:
            yield f"Rank {rank} straggles: it works {median(leads):.0%} longer a step, while the others wait."


def leads_over_the_others(times: Sequence[float]) -> list[float]:
    """By what share each exceeds the median of the others. Only the middle of the order matters to that median."""
    edge = max((len(times) - 3) // 2, 0)
    middle = sorted(times)[edge : len(times) - edge]
    medians = [max(median(middle[:place] + middle[place + 1 :]), 1e-9) for place in range(len(middle))]
    return [time / medians[min(bisect_left(middle, time), len(middle) - 1)] - 1 for time in times]


def _nodes(state: RunState) -> Iterator[str]:
    ours = state.environment.get("versions", {})
    for other in state.environment.get("other_nodes", []):
        theirs = other.get("versions", {})
        if differing := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            yield f"Node {other['node']} has other versions than node 0, of {', '.join(differing)}."


def _settings(state: RunState) -> Iterator[str]:
    if state.asked.profile:
        yield "The profiler was on, which slows the last repeat."
    if any(loss.skips_by_the_data for loss in losses_of(state.actual)) and state.facts.weights == "random":
        yield "This step cache skips by the data, so with random weights its speed-up means nothing."


def _memory_limit(state: RunState) -> Iterator[str]:
    """Only the allocator can be held to it. A library may take more from the card by itself."""
    limit = state.asked.memory_limit
    held = max((ended.memory.footprint_bytes or 0 for ended in state.phases if ended.repeat is not None), default=0)
    if limit and held > size_in_bytes(limit):
        yield f"A rank held {size_text(held - size_in_bytes(limit))} more than memory_limit = {limit}."
