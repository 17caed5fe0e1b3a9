"""The figures that an entry has only beside others, each declared once with its label and unit."""

import math
from collections.abc import Callable
from functools import partial

from runner.results.analysis.entry import Entry
from runner.results.analysis.fidelity import MEASURES, PSNR, Fidelity, Measure
from runner.results.analysis.figures import Figure
from runner.results.analysis.kernel_classes import CLASSES, ms_a_step
from runner.results.analysis.recipes import recipe_difference
from runner.results.analysis.speedup import speedup
from vidbench.settings.declaring import MEASUREMENT, SOURCE, WORKLOAD
from vidbench.settings.schema import SETTINGS

_LAYOUT = ("ring_degree", "ulysses_degree", "attention_provider", "compile_cache")
# Parallel guidance takes the place of these.
_GUIDANCE = ("guidance", "share_first_attention")
_TECHNIQUES = [
    name for name, one in SETTINGS.items() if one.group not in (WORKLOAD, SOURCE, MEASUREMENT) and name not in _LAYOUT
]


def relative_figures(
    entries: list[Entry], fidelity: Callable[[Entry], Fidelity], baseline_of: Callable[[Entry], Entry]
) -> tuple[Figure, ...]:
    def of_a_measure(measure: Measure) -> tuple[Figure, Figure]:
        key, label, unit, headline = measure.key, measure.label, measure.unit, measure is PSNR
        return (
            Figure(key, label, unit, None, lambda one: fidelity(one).mean(measure), headline),
            Figure(
                f"worst_{key}", f"{label}, worst", unit, None, lambda one: fidelity(one).worst(measure), headline, True
            ),
        )

    return (
        *(figure for measure in MEASURES for figure in of_a_measure(measure)),
        Figure("scaling_efficiency_percent", "Scaling efficiency", "%", of_entry=partial(_scaling, entries)),
        Figure("videos_to_repay_compile", "Compile repaid after", "videos", of_entry=partial(_repayment, baseline_of)),
        *(
            Figure(f"{name.split()[0]}_ms", f"Profile: {name}", "ms a step", partial(ms_a_step, kernel_class=name))
            for name in CLASSES
        ),
    )


def _scaling(entries: list[Entry], entry: Entry) -> float | None:
    """Of denoising, against a one-GPU entry with the same techniques on the same kind of card."""
    run = entry.lead
    if len(run.cards) < 2:
        return None
    names = [name for name in _TECHNIQUES if run.asked.guidance != "parallel" or name not in _GUIDANCE]
    for other in entries:
        if (
            other.lead.cards == run.cards[:1]
            and _techniques(other, names) == _techniques(entry, names)
            and not recipe_difference(other.lead, run)
        ):
            ratio = speedup(other, entry, "denoise").ratio
            if ratio is not None:
                return 100 * ratio / len(run.cards)
    return None


def _techniques(entry: Entry, names: list[str]) -> list[object]:
    settings, facts = entry.lead.asked, entry.lead.facts
    kernel = "sdpa" if facts.attention_provider == "stock" else facts.attention_provider
    return [kernel, facts.dtype, *(getattr(settings, name) for name in names)]


def _repayment(baseline_of: Callable[[Entry], Entry], entry: Entry) -> float | None:
    baseline = baseline_of(entry)
    gain = speedup(baseline, entry)
    if not gain.ratio or gain.ratio <= 1 or gain.reading in ("within noise", "inconclusive"):
        return None
    extra = (entry.mean(lambda run: run.compile_s) or 0) - (baseline.mean(lambda run: run.compile_s) or 0)
    seconds = entry.mean(lambda run: run.total_s if gain.basis == "total" else run.denoise_s)
    if extra <= 0 or not seconds or entry.lead.asked.scope == "forward":
        return None
    return math.ceil(extra / (seconds * (gain.ratio - 1))) * entry.lead.asked.batch_size
