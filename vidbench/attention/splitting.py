"""Hooks from which a family builds its plan for splitting the video tokens across ranks."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, nn

    from vidbench.attention.mesh import Mesh


def change_arguments(module: nn.Module, change: Callable[..., tuple[Any, ...]], *names: str) -> None:
    """Passes these arguments of `forward` through `change`, whether by position or by name, if all are given."""
    parameters = list(inspect.signature(type(module).forward).parameters)[1:]
    positions = [parameters.index(name) for name in names]

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, named = list(args), dict(kwargs)
        places = list(zip(names, positions, strict=True))
        if any(name not in named and position >= len(args) for name, position in places):
            return args, kwargs
        given = [named[name] if name in named else positional[position] for name, position in places]
        for (name, position), value in zip(places, change(*given), strict=True):
            if name in named:
                named[name] = value
            else:
                positional[position] = value
        return tuple(positional), named

    module.register_forward_pre_hook(hook, with_kwargs=True)


def split_arguments(module: nn.Module, mesh: Mesh, *names: str) -> None:
    """Splits these arguments of `forward` along dimension 1. One that has a single value a sample stays whole."""

    def split(*tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(mesh.split(one, 1) if one.ndim > 1 and one.shape[1] > 1 else one for one in tensors)

    change_arguments(module, split, *names)


def split_output(module: nn.Module, mesh: Mesh, dim: int) -> None:
    """Splits each of the tables that a rotary embedding returns."""
    module.register_forward_hook(lambda _, args, tables: tuple(mesh.split(table, dim) for table in tables))


def gather_output(module: nn.Module, mesh: Mesh) -> None:
    module.register_forward_hook(lambda _, args, output: mesh.gather(output, 1))
