"""One comparison with stock, and the ones that are made of the transformer's passes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.worker.check.limits import LOST_PROMPT_EFFECT, ROUNDING_MARGIN
from runner.worker.measure.first_step import Call

_NUDGED_EVERY = 16


@dataclass(frozen=True)
class Finding:
    """Without a `limit` it is only reported. `stock` is what rounding alone does there, if that was measured."""

    name: str
    error: float
    limit: float | None
    where: str = ""
    stock: float | None = None
    # Of the transformer's output in an audited step: the repeat and the step.
    place: tuple[int, int] | None = None

    @property
    def share_of_limit(self) -> float:
        if not math.isfinite(self.error):
            return math.inf
        return self.error / self.limit if self.limit else 0.0


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    difference = float((actual.to(expected.device).double() - expected.double()).norm())
    return difference and difference / max(float(expected.double().norm()), 1e-30)


def judge_passes(
    ours: Tensor,
    stock: Tensor,
    limit: float | None,
    rounding: Callable[[], float],
    where: str,
    place: tuple[int, int] | None = None,
) -> Iterator[Finding]:
    """Each has a row for each guidance pass. `rounding` costs a pass, so it is asked only if it could matter."""
    errors = [relative_error(row, expected) for row, expected in zip(ours, stock, strict=True)]
    error, noise = max(errors) if all(map(math.isfinite, errors)) else math.nan, None
    if limit is not None and (error > limit or place is None):
        noise = rounding()
        limit = max(limit, ROUNDING_MARGIN * noise)
    yield Finding("output", error, limit, where, noise, place)
    # The prompt may move the output by less than the limit. If it is ignored, both guidance passes agree.
    if limit is not None and len(stock) == 2 and (effect := float(stock.float().diff(dim=0).norm())) > 0:
        lost = 1 - float(ours.float().diff(dim=0).norm()) / effect
        yield Finding("prompt effect", 0.0 if lost < 0 else lost, LOST_PROMPT_EFFECT, where)


def judge_ranks(norms: list[list[list[float]]], limit: float) -> Iterator[Finding]:
    """Only rank 0 is audited, but each has a scheduler of its own. `norms` are of the latents, by rank and repeat."""
    for rank, repeats in enumerate(norms[1:], 1):
        for repeat, (ours, audited) in enumerate(zip(repeats, norms[0], strict=True), 1):
            for step, (norm, expected) in enumerate(zip(ours, audited, strict=True), 1):
                where = f"on rank {rank} after step {step} of repeat {repeat}"
                yield Finding("latents", abs(norm - expected) / (expected or 1), limit, where)


@torch.no_grad()
def rounding_noise(call: Call, run: Callable[[Call], Tensor] = Call.repeat) -> float:
    """A change in the last bit of a few inputs makes every later rounding fall anew, as another kernel would."""
    latents = call.latents.clone(memory_format=torch.contiguous_format)
    latents.view(-1)[::_NUDGED_EVERY] *= 1 + torch.finfo(latents.dtype).eps
    assert call.output is not None
    return relative_error(run(call.with_latents(latents)), call.output)
