"""What the stock, eager transformer gives for the check's inputs. It is taken before any option is applied."""

from dataclasses import dataclass

import torch
from torch import Tensor

from runner.worker.check.attention_probe import ExactAttention, exact_attention
from runner.worker.check.cases import Case, predictions
from runner.worker.measure.first_step import Call
from runner.worker.measure.flops import counting_flops
from runner.worker.models.family import Pipeline

_NUDGED_EVERY = 16


@dataclass(frozen=True)
class Reference:
    """All on the host. `rounding` is how far the output moves when the input moves by next to nothing."""

    predictions: list[Tensor]
    rounding: float
    attention: ExactAttention | None
    flops_per_step: int


def take_reference(pipeline: Pipeline, cases: list[Case]) -> Reference:
    with counting_flops(pipeline) as flops:
        calls = cases[0].run(pipeline)
    first = calls[0]
    module = cases[0].workload.family.first_attention(first.transformer)
    return Reference(
        predictions=[predictions(calls), *(predictions(case.run(pipeline)) for case in cases[1:])],
        rounding=_rounding_noise(first),
        attention=None if module is None else exact_attention(module, first.repeat),
        flops_per_step=sum(flops),
    )


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


@torch.no_grad()
def _rounding_noise(call: Call) -> float:
    """A change in the last bit of a few inputs makes every later rounding fall anew, as another kernel would."""
    latents = (call.args[0] if call.args else call.kwargs["hidden_states"]).clone(memory_format=torch.contiguous_format)
    latents.view(-1)[::_NUDGED_EVERY] *= 1 + torch.finfo(latents.dtype).eps
    if call.args:
        nudged = Call(call.transformer, (latents, *call.args[1:]), call.kwargs)
    else:
        nudged = Call(call.transformer, (), call.kwargs | {"hidden_states": latents})
    assert call.output is not None
    return relative_error(nudged.repeat(), call.output)
