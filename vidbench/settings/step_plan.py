"""What each step of a video does. The techniques, the warm-up and the audit all read this."""

import math
from collections.abc import Collection
from typing import NamedTuple

from vidbench.pipelines.calls import Call
from vidbench.settings.schema import Settings

# The gaps between computed steps grow by this power. An early error grows for the rest of the video.
# It was fitted on the shapes model, where 1.87 or 1.9 moves a step of wan_fastest, and costs about 1 dB.
_GROWTH = 1.89
# What follows the last computed step, in mean gaps.
_TAIL = 0.85


class Step(NamedTuple):
    # Otherwise it is forecast.
    is_computed: bool
    is_sparse: bool


def plan_steps(settings: Settings, steps: int) -> list[Step]:
    """As far as the settings say. A calibrated plan and a second transformer move the computed steps."""
    computed = growing_gaps(steps, settings.computed_steps)
    dense = math.ceil(round(settings.sparse_dense_steps * steps, 6)) if settings.sparse_attention else steps
    return [Step(step in computed, step >= dense) for step in range(steps)]


def step_now(settings: Settings, call: Call) -> Step:
    """A pass after the last step, as from a callback, does as that step did."""
    plan = plan_steps(settings, call.steps)
    return plan[min(call.steps_done, len(plan) - 1)]


def growing_gaps(steps: int, count: int, restarts: Collection[int] = ()) -> list[int]:
    """The steps to compute where nothing is calibrated. Each restart takes the place of the nearest one."""
    if not 0 < count < steps:
        return list(range(steps))
    last = round(steps - _TAIL * steps / count)
    chosen = [max(round(last * (place / max(count - 1, 1)) ** _GROWTH), place) for place in range(count)]
    fixed = {0, *restarts}
    for restart in sorted(fixed.difference(chosen)):
        if movable := [step for step in chosen if step not in fixed]:
            chosen.remove(min((abs(step - restart), step) for step in movable)[1])
        chosen.append(restart)
    return sorted(chosen)
