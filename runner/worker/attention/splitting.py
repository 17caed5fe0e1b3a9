"""Hooks from which a family builds its plan for splitting the video tokens across ranks."""

import inspect
from typing import Any

from torch import Tensor, nn

from runner.worker.attention.mesh import Mesh


def split_arguments(module: nn.Module, mesh: Mesh, *names: str) -> None:
    """Splits these arguments of `forward` along dimension 1. One that has a single value a sample stays whole."""
    parameters = list(inspect.signature(type(module).forward).parameters)[1:]
    positions = {name: parameters.index(name) for name in names}

    def split(tensor: Tensor) -> Tensor:
        return mesh.split(tensor, 1) if tensor.ndim > 1 and tensor.shape[1] > 1 else tensor

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, named = list(args), dict(kwargs)
        for name, position in positions.items():
            if name in named:
                named[name] = split(named[name])
            else:
                positional[position] = split(positional[position])
        return tuple(positional), named

    module.register_forward_pre_hook(hook, with_kwargs=True)


def split_output(module: nn.Module, mesh: Mesh, dim: int) -> None:
    """Splits each of the tables that a rotary embedding returns."""
    module.register_forward_hook(lambda _, args, tables: tuple(mesh.split(table, dim) for table in tables))


def gather_output(module: nn.Module, mesh: Mesh) -> None:
    module.register_forward_hook(lambda _, args, output: mesh.gather(output, 1))
