"""Fits a plan's weights, on a sample of the values of a few videos."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from vidbench.layers.forecasts import weighted_sum
from vidbench.settings.plan_file import Fit

# Predictions of steps in a row are nearly alike, and their weights would grow without it.
_RIDGE = 1e-8
_REWEIGHINGS = 4


@dataclass
class Course:
    """One scheduler's way through the videos. Each tensor is [videos, values]."""

    # As it was before its first step.
    scheduler: Any
    timesteps: list[Any] = field(default_factory=list)
    # By step. Only the computed steps have a prediction.
    predictions: dict[int, Tensor] = field(default_factory=dict)
    # Before each step, and after the last.
    latents: list[Tensor] = field(default_factory=list)

    def update(self, scheduler: Any, step: int, prediction: Tensor, latents: Tensor) -> Tensor:
        given = {"model_output": prediction, "timestep": self.timesteps[step], "sample": latents}
        return scheduler.step(**given, return_dict=False)[0].float()  # type: ignore[no-any-return]

    def is_reproducible(self) -> bool:
        """Not with a scheduler that adds noise, or that needs to see the whole video."""
        scheduler, latents = copy.deepcopy(self.scheduler), self.latents[0]
        try:
            for step, prediction in self.predictions.items():
                latents = self.update(scheduler, step, prediction, latents)
        except (TypeError, ValueError, RuntimeError, IndexError):
            return False
        return self.error_of(latents) < 0.05

    def error_of(self, final: Tensor) -> float:
        """The geometric mean over the videos, as a mean PSNR is."""
        return float(((final - self.latents[-1]).norm(dim=1) / self.latents[-1].norm(dim=1)).log().mean().exp())


def fit_weights(stock: list[Course], made: list[Course], computed: list[int], restarts: list[int]) -> tuple[Fit, float]:
    """For the predictions of `made`. Also gives the error that the video's latents would end with."""
    shape = Fit(computed, restarts, [])
    fitted = [_fit_course(*pair, shape) for pair in zip(stock, made, strict=True)]
    return Fit(computed, restarts, [weights for weights, _ in fitted]), fitted[0][1]


def _fit_course(stock: Course, made: Course, shape: Fit) -> tuple[list[list[float]], float]:
    """In each step, by least squares, so that the scheduler lands on stock's latents."""
    scheduler, latents, rows = copy.deepcopy(stock.scheduler), stock.latents[0], []
    for step, wanted in enumerate(stock.latents[1:]):
        parts = [latents, *(made.predictions[one] for one in shape.history_at(step))]
        # An update is a straight line in the prediction.
        at_zero, at_one = (
            stock.update(copy.deepcopy(scheduler), step, torch.full_like(latents, value), latents) for value in (0, 1)
        )
        slope = float((at_one - at_zero).mean())
        weights = [0.0, 1.0] + [0.0] * (len(parts) - 2)
        if slope:
            weights = _least_squares(torch.stack(parts, 1).double(), ((wanted - at_zero) / slope).double())
        rows.append([float(f"{weight:.7g}") for weight in weights])
        latents = stock.update(scheduler, step, weighted_sum(rows[-1], parts), latents)
    return rows, stock.error_of(latents)


def _least_squares(basis: Tensor, target: Tensor) -> list[float]:
    """Of [videos, parts, values] and [videos, values]. The more a video misses, the less it counts.

    Now and then an early error sends a video another way. No weights bring that back, and it would spoil the others'.
    """
    products, aims = basis @ basis.mT, (basis @ target[..., None])[..., 0]
    shares = torch.ones_like(target[:, 0])
    for _ in range(_REWEIGHINGS):
        summed = torch.einsum("v,vpq->pq", shares, products)
        ridge = _RIDGE * summed.trace() * torch.eye(len(summed), device=summed.device)
        weights = torch.linalg.solve(summed + ridge, shares @ aims)
        misses = (weights @ basis - target).square().mean(1) + 1e-12
        shares = misses.min() / misses
    found: list[float] = weights.tolist()
    return found
