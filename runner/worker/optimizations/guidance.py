"""Runs a step's two guidance passes as one batch, or on separate ranks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runner.worker.attention.mesh import Group
from runner.worker.models.family import Transformer

Arguments = dict[str, Any]

# One value for each VACE block, not for each sample.
_UNBATCHED = ("control_hidden_states_scale",)


def batch_guidance(transformer: Transformer) -> None:
    forward = transformer.forward

    def run_both(first: Arguments, second: Arguments) -> Tensor:
        both = {name: torch.cat([first[name], one]) if _is_batched(name, one) else one for name, one in second.items()}
        output: Tensor = forward(**both)[0]
        return output

    _pair_calls(transformer, run_both)


def split_guidance(transformer: Transformer, group: Group, arrives_batched: bool) -> None:
    """Each rank of `group` runs one pass, and gets both outputs."""
    forward = transformer.forward

    def run_own(*passes: Arguments) -> Tensor:
        output = forward(**passes[group.index])[0]
        return group.gather(output, 0, [len(output)] * group.size)

    def forward_own_half(**arguments: Any) -> tuple[Tensor]:
        halves = (
            {name: one.chunk(2)[half] if _is_batched(name, one) else one for name, one in arguments.items()}
            for half in range(2)
        )
        return (run_own(*halves),)

    if arrives_batched:
        transformer.forward = forward_own_half
    else:
        _pair_calls(transformer, run_own)


def _is_batched(name: str, value: Any) -> bool:
    return isinstance(value, Tensor) and name not in _UNBATCHED


def _pair_calls(transformer: Transformer, run_both: Callable[[Arguments, Arguments], Tensor]) -> None:
    """The first call returns an unfilled tensor, which the second fills before the pipeline reads either."""
    channels = transformer.config.out_channels
    deferred: list[tuple[Arguments, Tensor]] = []

    def forward_in_pairs(**arguments: Any) -> tuple[Tensor]:
        if not deferred:
            latents = arguments["hidden_states"]
            promised = latents.new_empty(latents.shape[0], channels, *latents.shape[2:])
            deferred.append((arguments, promised))
            return (promised,)
        earlier, promised = deferred.pop()
        first, second = run_both(earlier, arguments).chunk(2)
        promised.copy_(first)
        return (second,)

    transformer.forward = forward_in_pairs
