"""A mesh with no other ranks in it, for a projection. It counts what each collective would move."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vidbench.attention.mesh import Group, Mesh
from vidbench.settings.schema import Settings


@dataclass
class Traffic:
    """Links carry both directions at once, so of each collective the heavier direction counts."""

    size_bytes: int = 0
    collectives: int = 0


@dataclass(frozen=True, kw_only=True)
class _LoneGroup(Group):
    echo: Callable[[Tensor, int, int, int], Tensor]

    def send(self, flat: Tensor, send_sizes: list[int], receive_sizes: list[int]) -> Tensor:
        return self.echo(flat, sum(receive_sizes), sum(send_sizes[1:]), sum(receive_sizes[1:]))

    def arrived(self, pending: Tensor) -> Tensor:
        return pending


def projected_mesh(settings: Settings, traffic: Traffic) -> Mesh:
    """As rank 0, whose shares are the largest."""

    # An operator, so that compiled code calls it each time, and must build its buffers as for a real collective.
    @torch.library.custom_op("vidbench::projected_all_to_all", mutates_args=())
    def echo(flat: Tensor, size: int, outgoing: int, incoming: int) -> Tensor:
        traffic.size_bytes += max(outgoing, incoming) * flat.element_size()
        traffic.collectives += 1
        # Its own values, because on zeros a card at its power limit would run faster than it really does.
        whole, rest = divmod(size, len(flat))
        return torch.cat([*[flat] * whole, flat[:rest]])

    echo.register_fake(lambda flat, size, outgoing, incoming: flat.new_empty(size))
    return Mesh(settings, settings.world_size, lambda members: _LoneGroup("", members.shape[1], index=0, echo=echo))
