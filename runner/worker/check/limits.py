"""The limits of the output check. docs/check.md has the measurements behind them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from runner.settings.plan import Plan

# Other weights, steps and layers amplify rounding more, so a limit is at least this many times what stock shows there.
ROUNDING_MARGIN = 2
LOST_PROMPT_EFFECT = 0.75


class _Pair(NamedTuple):
    output: float
    attention: float


_FLOORS = {"float32": _Pair(1e-4, 1e-4), "float16": _Pair(0.004, 0.005), "bfloat16": _Pair(0.03, 0.03)}
_LOSSY = {
    "layerwise_casting": _Pair(0.3, 0.5),
    "quantize": _Pair(0.3, 0.3),
    "fa3_fp8": _Pair(0.1, 0.3),
    "sage": _Pair(0.05, 0.1),
    "tf32": _Pair(0.005, 0.01),
}
# 54 dB is half a level of an 8-bit frame. Where either decoder computes in bfloat16, the limit is 40 dB.
_DECODE, _BFLOAT16_DECODE = 0.002, 0.01


@dataclass(frozen=True)
class Limits:
    """`exact` is the output's limit without any lossy setting, and `lossy` names those that are on."""

    exact: float
    output: float
    attention: float
    decode: float
    declared: float
    lossy: list[str]

    def of_arithmetic(self, dtype: torch.dtype) -> float:
        """For guidance and the latents, which are a few operations on each value."""
        return max(_FLOORS["float32"].output, ROUNDING_MARGIN * torch.finfo(dtype).eps, self.declared)


def limits_for(plan: Plan) -> Limits:
    settings = plan.actual
    is_on = {
        "layerwise_casting": settings.layerwise_casting,
        "quantize": settings.quantize != "none",
        "fa3_fp8": settings.attention_provider == "fa3_fp8",
        "sage": settings.attention_provider == "sage",
        "tf32": settings.tf32 and settings.dtype == "float32",
    }
    lossy = [name for name in _LOSSY if is_on[name]]
    allowed = [_FLOORS[settings.dtype], *map(_LOSSY.__getitem__, lossy), _Pair(*[settings.check_limit] * 2)]
    stock_vae = plan.model.vae_dtype(settings)
    if settings.vae_dtype == "bfloat16" != stock_vae:
        lossy.append("vae_dtype")
    return Limits(
        exact=_FLOORS[settings.dtype].output,
        output=max(pair.output for pair in allowed),
        attention=max(pair.attention for pair in allowed),
        decode=max(
            _BFLOAT16_DECODE if "bfloat16" in (settings.vae_dtype, stock_vae) else _DECODE, settings.check_limit
        ),
        declared=settings.check_limit,
        lossy=lossy,
    )
