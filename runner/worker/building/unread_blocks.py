"""Loads a checkpoint's transformer without its blocks' weights, which `shard_weights` reads one block at a time."""

import json
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from safetensors import safe_open

from runner.worker.building.classes import class_of
from runner.worker.building.random_weights import build_empty
from vidbench.families.base import Family
from vidbench.pipelines.unread import leave_unread
from vidbench.settings.model import Component


def load_without_blocks(folder: Path, variant: str, part: Component, dtype: torch.dtype, family: Family) -> Any:
    """None for a folder that `from_pretrained` must convert or refuse: one that is pickled, quantised or incomplete."""
    files = _weight_files(folder, variant)
    if not files or "quantization_config" in (config := class_of(part).load_config(folder)):
        return None
    model = build_empty(replace(part, config=config), dtype)
    in_blocks = {weight for block in family.blocks(model) for weight in block.parameters()}
    tensors, others, found = model.state_dict(keep_vars=True), {}, set()
    for file in files:
        with safe_open(file, "pt") as opened:
            for key in tensors.keys() & opened.keys():
                if tuple(opened.get_slice(key).get_shape()) != tensors[key].shape:
                    return None
                found.add(key)
                if tensors[key] in in_blocks:
                    leave_unread(tensors[key], file, key)
                else:  # As with `from_pretrained`, it stays mapped unless it is cast.
                    others[key] = opened.get_tensor(key).to(tensors[key].dtype)
    if found != tensors.keys():
        return None
    model.load_state_dict(others, strict=False, assign=True)
    return model


def _weight_files(folder: Path, variant: str) -> list[Path]:
    """A component that lacks the variant has the plain files."""
    for mark in (f".{variant}", "") if variant else ("",):
        if (index := folder / f"diffusion_pytorch_model.safetensors.index{mark}.json").is_file():
            return sorted({folder / name for name in json.loads(index.read_bytes())["weight_map"].values()})
        if (file := folder / f"diffusion_pytorch_model{mark}.safetensors").is_file():
            return [file]
        if any(folder.glob(f"*{mark}[.-]*")):
            break
    return []
