"""Runs a step's two guidance passes as one batch, under a pipeline that calls the transformer twice."""

from typing import Any

import torch
from torch import Tensor

from runner.worker.models.family import Transformer

# One value for each VACE block, not for each sample.
_UNBATCHED = ("control_hidden_states_scale",)


def batch_guidance(transformer: Transformer) -> None:
    """The first call returns an unfilled tensor, which the second fills before the pipeline reads either."""
    forward, channels = transformer.forward, transformer.config.out_channels
    deferred: list[tuple[dict[str, Any], Tensor]] = []

    def forward_in_pairs(**arguments: Any) -> tuple[Tensor]:
        if not deferred:
            latents = arguments["hidden_states"]
            promised = latents.new_empty(latents.shape[0], channels, *latents.shape[2:])
            deferred.append((arguments, promised))
            return (promised,)
        earlier, promised = deferred.pop()
        both = {
            name: torch.cat([earlier[name], value]) if isinstance(value, Tensor) and name not in _UNBATCHED else value
            for name, value in arguments.items()
        }
        first, second = forward(**both)[0].chunk(2)
        promised.copy_(first)
        return (second,)

    transformer.forward = forward_in_pairs
