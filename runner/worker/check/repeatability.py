"""Whether a user's code gives the same outputs for the same inputs. A cache that counts its calls does not."""

from contextlib import suppress
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from runner.worker.check.findings import relative_error
from runner.worker.measure.borders import SchedulerCall, at_each_update
from runner.worker.measure.recording import RecordedStep, Trajectory, watching_steps
from runner.worker.measure.rows import tensors_in
from runner.worker.workload import Stop, Workload
from vidbench.pipelines.parts import Pipeline
from vidbench.settings.schema import Settings
from vidbench.techniques.plugin import begin_pass

_LEAST_STEPS = 8
_QUICK = 0.8


def steps_to_repeat(trajectory: Trajectory, settings: Settings) -> int:
    """Far enough to reach the first step that was notably quick."""
    usual = median(trajectory.step_ms)
    quick = next((step for step, ms in enumerate(trajectory.step_ms) if ms < _QUICK * usual), 0)
    return (
        len(trajectory.steps) if settings.audit == "all" else min(max(_LEAST_STEPS, quick + 1), len(trajectory.steps))
    )


def run_again(pipeline: Pipeline, workload: Workload, count: int) -> list[RecordedStep]:
    """The first steps of the last repeat."""

    def keep(tree: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), tree)

    def stop_when_done(call: SchedulerCall) -> Any:
        output = call.run()
        if len(steps) == count:
            raise Stop
        return output

    begin_pass(pipeline)
    torch.manual_seed(workload.settings.seed)
    with (
        watching_steps(pipeline, workload, keep) as steps,
        at_each_update(pipeline, workload, stop_when_done),
        suppress(Stop),
    ):
        workload.run(pipeline, workload.settings.num_inference_steps)
    return steps


def describe_difference(first: list[RecordedStep], again: list[RecordedStep], limit: float) -> str:
    """Empty if there is none. After a difference of mere rounding the two drift apart, and say nothing more."""
    for step, (before, after) in enumerate(zip(first, again, strict=False)):
        outputs = [
            torch.cat([one.flatten() for one in tensors_in(side.passes)] or [torch.zeros(0)])
            for side in (before, after)
        ]
        if (error := relative_error(outputs[1], outputs[0])) > limit:
            return (
                f"The same inputs gave another output in step {step + 1} when they were run again. If your code keeps "
                "state between calls, reset it in pipeline.before_each_pass: the warm-up and the check call it too."
            )
        if error:
            break
    return ""
