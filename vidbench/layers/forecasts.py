"""The arithmetic of a step plan: which steps are computed, and what the scheduler gets in each."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from vidbench.pipelines.parts import Pipeline, Transformer
from vidbench.settings.plan_file import HISTORY, Fit

# How far a forecast follows the line, in gaps. A prediction partly corrects the last forecast, and a longer reach would
# repeat that correction.
_REACH = 0.6


class Forecaster:
    """Of one call. Without a `fit`, a forecast follows the line through the last two predictions, up to a reach."""

    def __init__(self, computed: Collection[int], fit: Fit | None = None) -> None:
        self._computed, self._fit = computed, fit
        self._regime: Hashable = None
        # By the place of an update in its step: the video's, and then the sound's. The newest come first.
        self._history: dict[int, deque[tuple[int, Tensor]]] = defaultdict(lambda: deque(maxlen=HISTORY))
        self._levels: dict[int, list[float]] = {}
        self.step, self.updates = -1, 0
        self.is_computing = True
        self.restarts: list[int] = []

    def begin_step(self, step: int, regime: Hashable) -> None:
        """No forecast reaches across a change of `regime`."""
        restarts = self.step >= 0 and regime != self._regime
        if restarts:
            self._history.clear()
            self.restarts.append(step)
        if self._fit and (restarts != (step in self._fit.restarts) or step != self.step + 1):
            self._fit = None  # Its weights are for another course.
        self.step, self.updates, self._regime = step, 0, regime
        self.is_computing = step in self._computed or not self._history

    def prediction(self, scheduler: Any, given: Tensor, latents: Tensor) -> Tensor:
        """In a forecast step, only the type of `given` counts."""
        place, self.updates = self.updates, self.updates + 1
        history = self._history[place]
        if self.is_computing:
            history.appendleft((self.step, given.to(torch.float32, copy=True)))
        predictions = [prediction for _, prediction in history]
        if self._fit and place < len(self._fit.weights):
            weighted = weighted_sum(self._fit.weights[place][self.step], [latents.float(), *predictions])
            # A pipeline keeps a given frame still by predicting nothing for it.
            return torch.where(predictions[0] == 0, 0, weighted).to(given.dtype)
        if self.is_computing:
            return given
        if place not in self._levels:
            self._levels[place] = noise_levels(scheduler)
        # After the last computed step, nothing would remove the noise that a reach multiplies.
        reach = _REACH if self.step < max(self._computed) else 0
        weights = line_weights(self._levels[place], self.step, [step for step, _ in history], reach)
        return weighted_sum(weights, predictions[: len(weights)]).to(given.dtype)


def line_weights(levels: Sequence[float], step: int, computed: Sequence[int], reach: float) -> list[float]:
    """Of the newest computed prediction, and of the one before it."""
    if len(computed) < 2 or levels[computed[0]] == levels[computed[1]]:
        return [1.0]
    beyond = min((levels[step] - levels[computed[0]]) / (levels[computed[0]] - levels[computed[1]]), reach)
    return [1 + beyond, -beyond]


def weighted_sum(weights: Sequence[float], tensors: Sequence[Tensor]) -> Tensor:
    total = tensors[0] * weights[0]
    for weight, tensor in zip(weights[1:], tensors[1:], strict=True):
        total.add_(tensor, alpha=weight)
    return total


def noise_levels(scheduler: Any) -> list[float]:
    """One for each step."""
    sigmas = getattr(scheduler, "sigmas", None)
    levels: list[float] = (scheduler.timesteps if sigmas is None else sigmas).tolist()
    return levels[: len(scheduler.timesteps)]


def regime_of(pipeline: Pipeline, transformer: Transformer) -> Hashable:
    """What the guided prediction of the step that is beginning depends on, beside the latents and the noise level."""
    if (guider := getattr(pipeline, "guider", None)) is not None:
        return transformer, guider.num_conditions, getattr(guider, "guidance_scale", None)
    scales = [value for name, value in vars(pipeline).items() if name.startswith("_") and "_scale" in name]
    return transformer, *(scale for scale in scales if isinstance(scale, int | float))


def handovers(pipeline: Pipeline) -> list[int]:
    """The step at which a second transformer takes over, if one does."""
    if (ratio := pipeline.config.get("boundary_ratio")) is None:
        return []
    scheduler = pipeline.scheduler
    first = int((scheduler.timesteps >= ratio * scheduler.config.num_train_timesteps).sum())
    return [first] if 0 < first < len(scheduler.timesteps) else []
