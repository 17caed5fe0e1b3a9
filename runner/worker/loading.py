"""Builds the stock pipeline, from a checkpoint or with random weights."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import diffusers
import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.utils.hooks import RemovableHandle

from runner.settings.catalogue import Component, Model
from runner.settings.schema import Settings
from runner.worker.models import FAMILIES, KNOWN_FAMILIES
from runner.worker.models.family import Pipeline

_ENCODERS = ("tokenizer", "tokenizer_2", "text_encoder", "text_encoder_2", "image_processor", "image_encoder")
_WEIGHT_SEED = 0
# Default weights make attention nearly uniform, and then even swapped shards leave the output as it was.
_QUERY_KEY_GAIN = 2.0
_QUERY_KEY_NORMS = ("norm_q", "norm_k", "norm_added_q", "norm_added_k")


def load_pipeline(settings: Settings, model: Model, device: torch.device) -> Pipeline:
    """Weights that may not fit on the device as they are stay on the host, until the options have been applied."""
    dtypes = {"default": getattr(torch, settings.dtype), "vae": getattr(torch, model.vae_dtype(settings))}
    pipeline_class = getattr(diffusers, FAMILIES[model.family].pipeline_class(settings, model))
    made_up = model.makes_up_inputs(settings)
    parts: dict[str, Any] = {
        name: None for name in inspect.signature(pipeline_class).parameters if made_up and name in _ENCODERS
    }
    if settings.weights == "pretrained":
        cache_dir = settings.cache_dir or None
        pipeline = pipeline_class.from_pretrained(settings.model_id, dtype=dtypes, cache_dir=cache_dir, **parts)
    else:
        for name, part in model.components.items():
            dtype = dtypes.get(name, dtypes["default"])
            parts[name] = build_random(part, dtype, device, _seed_of(name, model), settings.offload != "none")
        pipeline = pipeline_class(**model.pipeline.config | parts)
    if made_up:
        KNOWN_FAMILIES[model.family].make_up_image_encoder(pipeline)
    if "guider" in model.components:
        pipeline.guider = pipeline.guider.new(guidance_scale=settings.guidance_scale, enabled=settings.guided)
    pipeline.set_progress_bar_config(disable=True)
    waits = settings.offload != "none" or (settings.layerwise_casting and settings.weights == "pretrained")
    return pipeline.to("cpu" if waits else device, silence_dtype_warnings=True)


def load_vae(vae_class: Any, settings: Settings, model: Model, device: torch.device) -> Any:
    """The VAE that `load_pipeline` gives, by itself."""
    dtype = getattr(torch, model.vae_dtype(settings))
    if settings.weights == "random":
        return build_random(model.components["vae"], dtype, device, _seed_of("vae", model)).to(device)
    cache_dir = settings.cache_dir or None
    return vae_class.from_pretrained(settings.model_id, subfolder="vae", dtype=dtype, cache_dir=cache_dir).to(device)


def _seed_of(component: str, model: Model) -> int:
    return _WEIGHT_SEED + sorted(model.components).index(component)


def build_random(part: Component, dtype: torch.dtype, device: torch.device, seed: int, to_host: bool = False) -> Any:
    """Gives each tensor the precision that `from_pretrained` would, without ever holding the model in float32."""
    component_class = getattr(diffusers, part.class_name)
    if not issubclass(component_class, nn.Module):
        return component_class.from_config(part.config)
    torch.manual_seed(seed)
    with device, _default_dtype(dtype), _moving_layers_to_host() if to_host else nullcontext():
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


def _moving_layers_to_host() -> RemovableHandle:
    """Each layer is still drawn on the device: that is quick, and gives the weights of a run without offload."""
    return register_module_module_registration_hook(
        lambda parent, name, layer: None if layer is None else layer.to("cpu")
    )
