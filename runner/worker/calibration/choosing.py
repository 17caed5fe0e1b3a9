"""Chooses a plan's computed steps from stock's videos, without calling the model."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, pairwise

import torch
from torch import Tensor

from runner.worker.calibration.fitting import Course
from vidbench.settings.plan_file import HISTORY, Fit
from vidbench.settings.step_plan import growing_gaps

# One large miss sends a video another way, and so costs more than several small ones. Chosen on the shapes model.
_POWER = 4


def cheapest_steps(stock: Course, levels: list[float], count: int, restarts: list[int], floor: float) -> list[int]:
    """A gap costs what the best weights miss at its end, relative to how much of the picture is there by then.

    `floor` is added to that share. The lower it is, the more an early miss counts.
    """
    steps, products, fixed = len(levels), _mean_products(stock), {0, *restarts}
    picture = [*(1 - level / max(levels) for level in levels), 1.0]

    @cache
    def cost_of_gap(history: tuple[int, ...], end: int) -> float:
        usable = Fit(list(history), restarts, []).history_at(end - 1)
        parts = [history[-1], *(steps + 1 + step for step in usable)]
        aims = products[parts, end]
        weights = torch.linalg.pinv(products[parts][:, parts], hermitian=True) @ aims
        miss = max(float(products[end, end] - weights @ aims), 0.0) ** 0.5
        return float((miss / (picture[end] + floor)) ** _POWER)

    def cost(computed: tuple[int, ...]) -> float:
        ends = enumerate([*computed[1:], steps], start=1)
        return sum(cost_of_gap(computed[max(place - HISTORY, 0) : place], end) for place, end in ends)

    chosen = tuple(growing_gaps(steps, count, restarts))
    while (best := min([chosen, *_neighbours(chosen, fixed, steps)], key=cost)) != chosen:
        chosen = best
    return list(chosen)


def _mean_products(stock: Course) -> Tensor:
    """Of each two among the latents of all steps, and after them the predictions."""
    parts, videos = [*stock.latents, *stock.predictions.values()], len(stock.latents[0])
    by_video = (torch.stack([part[video] for part in parts]).double() for video in range(videos))
    return torch.stack([rows @ rows.T / rows.shape[1] for rows in by_video]).mean(0).cpu()


def _neighbours(computed: tuple[int, ...], fixed: set[int], steps: int) -> Iterator[tuple[int, ...]]:
    """With some steps in a row moved by one. Moving one alone often only passes a long gap on to the next."""
    for first, last in combinations(range(1, len(computed) + 1), 2):
        for shift in (-1, 1):
            moved = (*computed[:first], *(step + shift for step in computed[first:last]), *computed[last:])
            if fixed.issubset(moved) and all(step < later for step, later in pairwise((*moved, steps))):
                yield moved
