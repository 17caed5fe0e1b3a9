"""The limits of the output check, and its verdict. docs/check.md has the measurements behind them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from runner.events import Checked, Measure, Verdict
from runner.settings.plan import Plan
from runner.settings.schema import Settings
from runner.worker.check.reference import Reference, relative_error
from runner.worker.measure.passes import Output


@dataclass(frozen=True)
class Limits:
    output: float
    attention: float


@dataclass(frozen=True)
class Findings:
    """What the configured pipeline gave. An error is None where it could not be measured."""

    predictions: list[Tensor]
    attention_error: float | None
    decode_error: float | None
    timed_output: Output


_FLOORS = {"float32": Limits(1e-4, 1e-4), "float16": Limits(0.004, 0.005), "bfloat16": Limits(0.03, 0.03)}
# Other weights may amplify rounding more, so a limit is at least this many times what stock shows on them.
_ROUNDING_MARGIN = 2
_LOSSY_LIMITS = {
    "layerwise_casting": Limits(0.3, 0.5),
    "quantize": Limits(0.3, 0.3),
    "fa3_fp8": Limits(0.1, 0.3),
    "sage": Limits(0.05, 0.1),
    "tf32": Limits(0.005, 0.01),
}
_LOST_PROMPT_EFFECT = 0.75
# 54 dB is half a level of an 8-bit frame. Where either decoder computes in bfloat16, the limit is 40 dB.
_DECODE_LIMIT, _BFLOAT16_DECODE_LIMIT = 0.002, 0.01


def judge(plan: Plan, reference: Reference, found: Findings) -> Checked:
    settings, predictions, attention_error = plan.actual, found.predictions, found.attention_error
    if not all(expected.isfinite().all() for expected in reference.predictions):
        return Checked("failed", f"The stock transformer itself gives NaN or infinity in {settings.dtype}.")
    if [one.shape for one in predictions] != [one.shape for one in reference.predictions]:
        return Checked("unchecked", "The plugin changes how often, or with what shapes, the transformer is called.")
    lossy = _lossy_settings(settings)
    measures = list(_measures(settings, lossy, reference, predictions, attention_error))
    stock_vae_dtype = plan.model.vae_dtype(settings)
    if found.decode_error is not None:
        limit = _BFLOAT16_DECODE_LIMIT if "bfloat16" in (settings.vae_dtype, stock_vae_dtype) else _DECODE_LIMIT
        measures.append(_measure("decode", [found.decode_error], [limit], None))
    if settings.vae_dtype == "bfloat16" != stock_vae_dtype:
        lossy.append("vae_dtype")
    if missed := [one for one in measures if one.error is None or one.error > one.limit]:
        return Checked("failed", " ".join(map(_describe_miss, missed)), measures)
    timed = found.timed_output
    if not all(tensor.isfinite().all() for tensor in (timed.latents, timed.video) if tensor is not None):
        return Checked("failed", "The timed repeats gave NaN or infinity.", measures)
    remarks = [f"{name} trades accuracy, and is within its limit." for name in lossy]
    if settings.check_limit:
        remarks.append(f"Your code is declared lossy up to check_limit = {settings.check_limit:g}, and is within that.")
    if settings.step_cache != "none":
        remarks.append("A step cache is exact on the first step, which is all that is checked. Compare its PSNR.")
    verdict: Verdict = "lossy" if remarks else "passed"
    if attention_error is None:
        remarks.append("Attention could not be probed by itself.")
    if settings.changes_decoder and found.decode_error is None:
        remarks.append("The decoder could not be compared with a stock one, which does not fit in memory.")
    if settings.plugin:
        remarks.append("This covers what the plugin did to the transformer, and no more.")
    return Checked(verdict, " ".join(remarks), measures)


def _lossy_settings(settings: Settings) -> list[str]:
    is_on = {
        "layerwise_casting": settings.layerwise_casting,
        "quantize": settings.quantize != "none",
        "fa3_fp8": settings.attention_provider == "fa3_fp8",
        "sage": settings.attention_provider == "sage",
        "tf32": settings.tf32 and settings.dtype == "float32",
    }
    return [name for name in _LOSSY_LIMITS if is_on[name]]


def _measures(
    settings: Settings, lossy: list[str], reference: Reference, predictions: list[Tensor], attention_error: float | None
) -> Iterator[Measure]:
    allowed = [_FLOORS[settings.dtype], *(_LOSSY_LIMITS[name] for name in lossy)]
    allowed.append(Limits(settings.check_limit, settings.check_limit))
    pairs = list(zip(predictions, reference.predictions, strict=True))
    errors = [relative_error(row, expected) for ours, stock in pairs for row, expected in zip(ours, stock, strict=True)]
    yield _measure("output", errors, [limits.output for limits in allowed], reference.rounding)
    if reference.attention and attention_error is not None:
        limits = [limits.attention for limits in allowed]
        yield _measure("attention", [attention_error], limits, reference.attention.stock_error)
    # The prompt may move the output by less than the limit. If it is ignored, both guidance passes agree.
    effects = [(ours.diff(dim=0).norm(), stock.diff(dim=0).norm()) for ours, stock in pairs if len(stock) == 2]
    if lost := [float((1 - ours / stock).clamp(min=0)) for ours, stock in effects if stock > 0]:
        yield _measure("prompt effect", lost, [_LOST_PROMPT_EFFECT], None)


def _measure(name: str, errors: list[float], limits: list[float], stock: float | None) -> Measure:
    error = max(errors) if all(map(math.isfinite, errors)) else None
    return Measure(name, error, max(*limits, _ROUNDING_MARGIN * (stock or 0)), stock)


def _describe_miss(measure: Measure) -> str:
    if measure.error is None:
        return f"The {measure.name} has NaN or infinity."
    return f"The {measure.name} is off by {measure.error:.2g}, and the limit is {measure.limit:.2g}."
