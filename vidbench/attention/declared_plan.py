"""Splits the tokens where a model's `_cp_plan` says, with vidbench's own collectives. The text stays whole."""

from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor, nn

from vidbench.attention.mesh import Mesh
from vidbench.attention.splitting import change_arguments
from vidbench.pipelines.parts import Transformer


def follow_plan(transformer: Transformer, mesh: Mesh) -> None:
    for pattern, entry in transformer._cp_plan.items():
        for name, module in transformer.named_modules():
            if fnmatchcase(name, pattern) and name.count(".") == pattern.count("."):
                _follow_entry(module, entry, mesh)


def _follow_entry(module: nn.Module, entry: Any, mesh: Mesh) -> None:
    if not isinstance(entry, dict):
        module.register_forward_hook(lambda _, args, output: mesh.gather(output, entry.gather_dim))
        return

    def split_outputs(_: nn.Module, args: Any, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(_share(mesh, entry.get(index), one) for index, one in enumerate(outputs))

    if any(isinstance(key, int) for key in entry):
        module.register_forward_hook(split_outputs)
    for key, rule in entry.items():
        if isinstance(key, str) and not key.startswith("encoder_"):
            change_arguments(module, partial(lambda rule, given: (_share(mesh, rule, given),), rule), key)


def _share(mesh: Mesh, rule: Any, tensor: Tensor) -> Tensor:
    """One with other dimensions than the rule expects, or with one value for all tokens, stays whole."""
    if rule is None or rule.expected_dims not in (None, tensor.ndim) or tensor.shape[rule.split_dim] == 1:
        return tensor
    return mesh.split(tensor, rule.split_dim)
