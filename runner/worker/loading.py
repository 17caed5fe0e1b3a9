"""Builds the stock pipeline, from a checkpoint or with random weights."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.utils.hooks import RemovableHandle

from runner.worker.preprocessors import make_preprocessors
from vidbench.errors import Refusal
from vidbench.families import FAMILIES, KNOWN_FAMILIES
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.pipelines.residence import move_to_device
from vidbench.settings.catalogue import Component, Model
from vidbench.settings.schema import Settings

_ENCODERS = ("tokenizer", "tokenizer_2", "text_encoder", "text_encoder_2", "image_processor", "image_encoder")
_WEIGHT_SEED = 0
# Default weights make attention nearly uniform, and then even swapped shards leave the output as it was.
_QUERY_KEY_GAIN = 2.0
_QUERY_KEY_NORMS = ("norm_q", "norm_k", "norm_added_q", "norm_added_k")


class Checkpoint(NamedTuple):
    folder: str
    variant: str


def load_pipeline(
    settings: Settings,
    model: Model,
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    on_host: bool = False,
    rank: int = 0,
) -> Pipeline:
    """With `on_host`, the weights stay there until the options have been applied."""
    dtypes = {"default": getattr(torch, settings.dtype), "vae": getattr(torch, model.vae_dtype(settings))}
    pipeline_class = getattr(diffusers, FAMILIES[model.family].pipeline_class(settings, model))
    accepted = inspect.signature(pipeline_class).parameters
    parts: dict[str, Any] = {name: None for name in left_out_parts(settings, model) if name in accepted}
    if settings.weights == "pretrained":
        folder, variant = checkpoint or (settings.model_id, model.variant)
        pipeline = pipeline_class.from_pretrained(folder, dtype=dtypes, variant=variant or None, **parts)
    else:
        parts |= _random_parts(settings, model, dtypes, device, on_host)
        pipeline = pipeline_class(**model.pipeline.config | parts)
    _check_precision(pipeline, dtypes["default"])
    if model.makes_up_inputs(settings):
        KNOWN_FAMILIES[model.family].make_up_image_encoder(pipeline)
    if "guider" in model.components:
        pipeline.guider = pipeline.guider.new(guidance_scale=settings.guidance_scale, enabled=settings.guided)
    pipeline.set_progress_bar_config(disable=True)
    if on_host:
        return pipeline.to("cpu", silence_dtype_warnings=True)
    move_to_device(pipeline, settings, model, device, decodes=rank == 0)
    return pipeline


def left_out_parts(settings: Settings, model: Model) -> tuple[str, ...]:
    return _ENCODERS if model.makes_up_inputs(settings) else ()


def fingerprint(pipeline: Pipeline) -> str:
    """Of the last values of each of the transformers' weights, which is where unlike cards' draws differ."""
    ends = [weight.detach().flatten()[-16:].float() for one in transformers_of(pipeline) for weight in one.parameters()]
    return hashlib.sha256(torch.cat(ends).cpu().numpy().tobytes()).hexdigest()


def _check_precision(pipeline: Pipeline, dtype: torch.dtype) -> None:
    for transformer in transformers_of(pipeline):
        is_quantised = getattr(transformer, "is_quantized", False)
        if not is_quantised and dtype not in {weight.dtype for weight in transformer.parameters()}:
            raise Refusal(f"diffusers {diffusers.__version__} loaded {transformer.dtype} for {dtype}. Upgrade it.")


def _random_parts(
    settings: Settings, model: Model, dtypes: dict[str, torch.dtype], device: torch.device, on_host: bool
) -> dict[str, Any]:
    encoders = {} if model.makes_up_inputs(settings) else model.encoders
    parts = make_preprocessors(model) if encoders else {}
    # The other weights are the same with and without the encoders.
    seeds = {name: seed for seed, name in enumerate([*sorted(model.components), *sorted(encoders)], _WEIGHT_SEED)}
    for name, part in encoders.items():
        parts[name] = build_encoder(part, dtypes["default"], device, seeds[name], on_host or settings.offload_encoders)
    for name, part in model.components.items():
        parts[name] = build_random(part, dtypes.get(name, dtypes["default"]), device, seeds[name], on_host)
    return parts


def build_random(part: Component, dtype: torch.dtype, device: torch.device, seed: int, to_host: bool = False) -> Any:
    """Gives each tensor the precision that `from_pretrained` would, without ever holding the model in float32."""
    component_class = getattr(diffusers, part.class_name)
    if not issubclass(component_class, nn.Module):
        return component_class.from_config(part.config)
    torch.manual_seed(seed)
    with device, _default_dtype(dtype), _moving_layers_to_host() if to_host else nullcontext():
        module = component_class.from_config(part.config)
    _set_precisions(module, dtype, set(module._keep_in_fp32_modules or ()))
    for name, parameter in module.named_parameters():
        if name.endswith(tuple(f".{norm}.weight" for norm in _QUERY_KEY_NORMS)):
            parameter.data *= _QUERY_KEY_GAIN
    return module.eval()


def build_encoder(part: Component, dtype: torch.dtype, device: torch.device, seed: int, to_host: bool = False) -> Any:
    """Draws one weight at a time. transformers would need the whole encoder on the device, and its embedding twice."""
    encoder_class = getattr(transformers, part.class_name)
    with init_empty_weights():
        encoder = encoder_class(encoder_class.config_class.from_dict(dict(part.config)))
    torch.manual_seed(seed)
    resting_on = torch.device("cpu") if to_host else device

    def draw(name: str, shape: torch.Size) -> torch.Tensor:
        drawn = torch.full(shape, float(not name.endswith("bias")), dtype=dtype, device=device)
        # Half of the usual spread, because T5 does not scale its attention scores.
        return (drawn.normal_(std=drawn[0].numel() ** -0.5 / 2) if drawn.ndim > 1 else drawn).to(resting_on)

    weights = {name: draw(name, weight.shape) for name, weight in encoder.state_dict().items()}
    encoder.load_state_dict(weights, assign=True)
    encoder.tie_weights()
    _set_precisions(encoder, dtype, set(encoder._keep_in_fp32_modules or ()) if dtype == torch.float16 else set())
    return encoder.to(resting_on).eval()


def _set_precisions(module: nn.Module, dtype: torch.dtype, kept_in_float32: set[str]) -> None:
    for name, parameter in module.named_parameters():
        parameter.data = parameter.data.to(torch.float32 if kept_in_float32.intersection(name.split(".")) else dtype)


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
