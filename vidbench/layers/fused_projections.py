"""Layers that stand in for a group of projections, and compute them in one matrix product."""

import torch
from torch import Tensor, nn


def fuse_group(attention: nn.Module, names: tuple[str, ...]) -> None:
    waiting: list[Tensor] = []
    setattr(attention, names[0], _AllProjections([getattr(attention, name) for name in names], waiting))
    for name in names[1:]:
        setattr(attention, name, _NextProjection(waiting))


class _AllProjections(nn.Module):
    """Stands in for the first layer of a group: computes all results, and leaves the others' in `waiting`."""

    def __init__(self, layers: list[nn.Linear], waiting: list[Tensor]) -> None:
        super().__init__()
        self.widths = [layer.out_features for layer in layers]
        self.waiting = waiting
        self.fused = nn.Linear(layers[0].in_features, sum(self.widths), bias=layers[0].bias is not None, device="meta")
        joined = {name: torch.cat([layer.state_dict()[name] for layer in layers]) for name in layers[0].state_dict()}
        self.fused.load_state_dict(joined, assign=True)

    def forward(self, states: Tensor) -> Tensor:
        first, *others = torch.split(self.fused(states), self.widths, dim=-1)
        self.waiting.clear()  # A call that was abandoned may have left some.
        self.waiting.extend(others)
        return first


class _NextProjection(nn.Module):
    def __init__(self, waiting: list[Tensor]) -> None:
        super().__init__()
        self.waiting = waiting

    def forward(self, states: Tensor) -> Tensor:
        return self.waiting.pop(0)
