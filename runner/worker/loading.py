"""Builds the stock pipeline, from a checkpoint or with random weights."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import diffusers
import torch
from torch import nn

from runner.settings.catalogue import Component, Model
from runner.settings.schema import Settings
from runner.worker.models.family import Pipeline

_WEIGHT_SEED = 0
# Default weights make attention nearly uniform, and then even swapped shards leave the output as it was.
_QUERY_KEY_GAIN = 2.0
_QUERY_KEY_NORMS = ("norm_q", "norm_k", "norm_added_q", "norm_added_k")


def load_pipeline(settings: Settings, model: Model, device: torch.device) -> Pipeline:
    dtypes = {"default": getattr(torch, settings.dtype)} | ({"vae": torch.float32} if model.vae_in_float32 else {})
    pipeline_class = getattr(diffusers, model.pipeline.class_name)
    if settings.weights == "pretrained":
        pipeline = pipeline_class.from_pretrained(settings.model_id, dtype=dtypes, cache_dir=settings.cache_dir or None)
    else:
        parts = {
            name: build_random(part, dtypes.get(name, dtypes["default"]), device, _WEIGHT_SEED + index)
            for index, (name, part) in enumerate(sorted(model.components.items()))
        }
        # The encoders and their tokenizers, whose output is made up instead.
        required = inspect.signature(pipeline_class).parameters.values()
        absent = {argument.name: None for argument in required if argument.default is argument.empty}
        pipeline = pipeline_class(**absent | model.pipeline.config | parts)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def build_random(part: Component, dtype: torch.dtype, device: torch.device, seed: int) -> Any:
    """Gives each tensor the precision that `from_pretrained` would, without ever holding the model in float32."""
    component_class = getattr(diffusers, part.class_name)
    if not issubclass(component_class, nn.Module):
        return component_class.from_config(part.config)
    torch.manual_seed(seed)
    with device, _default_dtype(dtype):
        module = component_class.from_config(part.config)
    kept_in_float32 = set(module._keep_in_fp32_modules or ())
    for name, parameter in module.named_parameters():
        path = name.split(".")
        parameter.data = parameter.data.to(torch.float32 if kept_in_float32.intersection(path) else dtype)
        if path[-1] == "weight" and path[-2] in _QUERY_KEY_NORMS:
            parameter.data *= _QUERY_KEY_GAIN
    return module.eval()


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)
