"""Weights that stay in a checkpoint's files until they are wanted. Meanwhile they are on the meta device."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

_PLACE = "vidbench_place"


def leave_unread(weight: nn.Parameter, file: Path, key: str) -> None:
    """The weight itself remembers the place, because a technique may hand it to another layer."""
    setattr(weight, _PLACE, (file, key))


def values_of(weight: Tensor) -> Tensor:
    """Those of an unread weight are mapped from its file, and have the file's precision."""
    if not hasattr(weight, _PLACE):
        return weight
    file, key = getattr(weight, _PLACE)
    with safe_open(file, "pt") as opened:
        values: Tensor = opened.get_tensor(key)
    return values


def read_weights(module: nn.Module, device: torch.device) -> None:
    """Those that are unread. They are copied, so that the file's pages do not stay in the process."""
    for weight in module.parameters():
        if hasattr(weight, _PLACE):
            values = values_of(weight).to(device, weight.dtype, copy=True)
            torch.utils.swap_tensors(weight, nn.Parameter(values, weight.requires_grad))
