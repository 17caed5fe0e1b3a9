"""An attention diagnosis in words and tables."""

import shlex
from collections.abc import Iterator

from runner.events import AttentionCall, Diagnosed, MaskVariant, VariantTime
from runner.results.reports.report import Section
from runner.results.store.result import Result
from runner.results.table import Table
from runner.results.text import UNKNOWN, byte_size, number
from vidbench.families import family_named
from vidbench.settings.values import as_flags

_WORTH_A_CHANGE = 0.03
# Each saving starts from the dense mask. Without the padding trimmed, dropping the mask changes the result.
_SAVINGS = {
    "trimming alone": MaskVariant.DENSE_TRIMMED,
    "dropping the mask alone": MaskVariant.NONE,
    "both": MaskVariant.NONE_TRIMMED,
}


def diagnosis_sections(result: Result, prefix: str = "") -> Iterator[Section]:
    diagnosis = result.diagnosis
    if diagnosis is None:
        return
    streams = [[one.name, f"{one.padded:,}", _lengths(one.valid)] for one in diagnosis.streams]
    tokens = [["video", *[number(diagnosis.video_tokens)] * 2], *streams] if streams else []
    yield Section(f"{prefix}Advice", points=[advice(diagnosis, result.facts.family)])
    yield Section(f"{prefix}Tokens", Table(["Stream", "Padded", "Valid"], tokens))
    for index, call in enumerate(diagnosis.calls):
        title = "Cross-attention" if index else "Attention over the video"
        problems = [f"{one.name} did not run: {one.problem}" for one in call.variants if one.problem]
        yield Section(prefix + title, _variant_table(call), points=[_shapes(call), *_savings(call), *problems])
    if kept := diagnosis.kept:
        rows = [[str(one.layer + 1), f"{one.mean:.1%}", f"{one.worst_head:.1%}"] for one in kept]
        share = result.asked.sparse_attention
        points = [f"In step {kept[0].step + 1}. Blocks taken at random would keep about {share:.0%}."]
        if result.asked.weights == "random":
            points.append("Random weights say nothing about a trained model's attention.")
        title = f"{prefix}Attention kept by sparse_attention = {share:g}"
        yield Section(title, Table(["Layer", "Mean", "Worst head"], rows), points=points)


def recommended_settings(diagnosis: Diagnosed, family: str) -> dict[str, object]:
    """The fastest exact way that a setting can reach."""
    call = diagnosis.calls[0]
    times = {one.name: one.ms for one in call.variants if one.ms and one.same_result}
    settings: dict[str, object] = {}
    if family_named(family).traits.pads_joint_attention and min(call.valid_keys) < call.keys:
        settings["trim_text"] = True
    providers = {name: ms for name, ms in times.items() if name not in list(MaskVariant)}
    best = min(providers, key=providers.__getitem__, default=None)
    if best and diagnosis.streams and providers[best] < (1 - _WORTH_A_CHANGE) * times.get(MaskVariant.NONE_TRIMMED, 0):
        settings["attention_provider"] = best
    return settings


def advice(diagnosis: Diagnosed, family: str) -> str:
    settings, call = recommended_settings(diagnosis, family), diagnosis.calls[0]
    if not settings:
        return "Keep attention_provider = stock: no setting here is both exact and faster for this attention."
    times = {one.name: one.ms for one in call.variants}
    before, after = times[call.stock], times[str(settings.get("attention_provider", MaskVariant.NONE_TRIMMED))]
    flags = " ".join(
        f"--{name}" if value is True else shlex.join(as_flags({name: value})) for name, value in settings.items()
    )
    return f"Use {flags}: this attention goes from {number(before)} ms to {number(after)} ms, with the same result."


def _variant_table(call: AttentionCall) -> Table:
    stock_ms = next(one.ms for one in call.variants if one.name == call.stock)
    order = {name: place for place, name in enumerate(MaskVariant)}
    rows = [
        [
            f"{one.name} (stock)"
            if one.name == call.stock
            else one.name
            if one.name in order
            else f"{one.name}, trimmed",
            number(one.ms),
            f"{stock_ms / one.ms:.2f}×" if stock_ms and one.ms else UNKNOWN,
            byte_size(one.mask_bytes) if one.mask_bytes else "",
            _sameness(one),
        ]
        for one in sorted(call.variants, key=lambda one: order.get(one.name, len(order)))  # type: ignore[call-overload]
    ]
    return Table(["Variant", "ms", "Against stock", "Mask", "Result"], rows)


def _sameness(variant: VariantTime) -> str:
    if variant.same_result is None:
        return "did not run"
    return "same" if variant.same_result else f"CHANGES, by {number(variant.error)}"


def _shapes(call: AttentionCall) -> str:
    mask = f"a mask of {byte_size(call.stock_mask_bytes)}" if call.stock_mask_bytes else "no mask"
    return (
        f"Batch {call.batch}, {call.heads} heads of {call.head_size}, {call.dtype}; {call.queries:,} queries and "
        f"{call.keys:,} keys, of which {_lengths(call.valid_keys)} are valid. Stock passes {mask}."
    )


def _savings(call: AttentionCall) -> Iterator[str]:
    times = {one.name: one.ms for one in call.variants}
    if dense := times[MaskVariant.DENSE]:
        saved = [f"{what} {1 - ms / dense:.0%}" for what, name in _SAVINGS.items() if (ms := times[name])]
        unused = "" if call.stock == MaskVariant.DENSE else ", which stock does not use here"
        yield f"Time saved against the dense mask{unused}: {', '.join(saved)}."


def _lengths(valid: list[int]) -> str:
    return " and ".join(f"{length:,}" for length in dict.fromkeys(valid))
