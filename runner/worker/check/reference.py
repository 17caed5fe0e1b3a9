"""What the stock, eager pipeline gives for the check's own inputs. It is taken before any option is applied."""

from dataclasses import dataclass
from typing import Any

from runner.worker.check.attention_probe import noting_arguments
from runner.worker.check.cases import Case
from runner.worker.check.findings import rounding_noise
from runner.worker.measure.first_step import predictions
from runner.worker.measure.flops import counting_flops
from runner.worker.measure.rows import Rows
from vidbench.pipelines.parts import Pipeline


@dataclass(frozen=True)
class Reference:
    """All on the host. `rounding` is how far each case's output moves when its input moves by next to nothing."""

    predictions: list[Rows]
    rounding: list[float]
    attention_arguments: dict[str, Any]
    flops_per_step: int


def take_reference(pipeline: Pipeline, cases: list[Case], probed: list[str]) -> Reference:
    with counting_flops(pipeline) as flops, noting_arguments(pipeline, probed) as arguments:
        steps = [cases[0].run(pipeline)]
    steps += [case.run(pipeline) for case in cases[1:]]
    return Reference(
        predictions=[predictions(calls).on_host() for calls in steps],
        rounding=[rounding_noise(calls[0]) for calls in steps],
        attention_arguments=arguments,
        flops_per_step=sum(flops),
    )
