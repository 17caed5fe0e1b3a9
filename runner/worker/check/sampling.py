"""Which steps the audit gives to the stock transformer. Each costs as much as a stock step."""

import random

from runner.worker.measure.recording import Trajectory
from vidbench.settings.schema import Settings


def choose_steps(trajectories: list[Trajectory], settings: Settings) -> dict[int, set[int]]:
    """By repeat. The draw has no seed, so that no code can know it beforehand."""
    if settings.audit == "all":
        return {one.repeat: set(range(len(one.steps))) for one in trajectories}
    draw, last = random.SystemRandom(), trajectories[-1]
    # A user's code may tell the repeats apart.
    ends = trajectories if settings.has_own_code else [last]
    chosen = {one.repeat: {0, len(one.steps) - 1} if one in ends else set() for one in trajectories}
    # Skipped work is quick.
    _, repeat, step = min(
        (ms, one.repeat, step) for one in trajectories for step, ms in enumerate(one.step_ms[: len(one.steps)])
    )
    chosen[repeat].add(step)
    # Two in a row, because a cache may compute every other step.
    drawn = draw.choice([one for one in trajectories if not chosen[one.repeat]] or trajectories)
    middle = range(1, len(drawn.steps) - 1)
    first = draw.randrange(max(len(middle) - 1, 1))
    chosen[drawn.repeat].update(middle[first : first + 2])
    return {one.repeat: chosen[one.repeat] or {len(one.steps) - 1} for one in trajectories}
