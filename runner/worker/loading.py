"""Builds the stock pipeline, from a checkpoint or with random weights, and gives it the run's recipe."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
from msgspec.structs import replace
from torch import nn

from runner.preflight.configs import unused_parts
from runner.worker.building import modular
from runner.worker.building.classes import class_of
from runner.worker.building.loras import load_loras
from runner.worker.building.preprocessors import make_preprocessors
from runner.worker.building.random_weights import build_encoder, build_random, draw_blank_weights
from runner.worker.building.single_file import load_single_file
from runner.worker.building.unread_blocks import load_without_blocks
from vidbench.errors import Refusal
from vidbench.families import FAMILIES, KNOWN_FAMILIES
from vidbench.pipelines.parts import DENOISERS, SAFETY_CHECKER, Pipeline, transformers_of
from vidbench.pipelines.residence import move_to_device, pin_execution_device
from vidbench.settings.model import Model
from vidbench.settings.schema import Settings

_ENCODERS = (
    *("tokenizer", "tokenizer_2", "text_encoder", "text_encoder_2", "image_processor", "image_encoder"),
    *("processor", "prompt_enhancer"),
)
_WEIGHT_SEED = 0

Dtypes = dict[str, torch.dtype]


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
    without_blocks: bool = False,
) -> Pipeline:
    """With `on_host`, the weights stay there until the options have been applied.

    With `without_blocks` too, those of the transformers' blocks stay in their files until `read_weights` is called.
    """
    dtypes = {"default": getattr(torch, settings.dtype), "vae": getattr(torch, model.vae_dtype(settings))}
    checkpoint = checkpoint or Checkpoint(settings.model_id, model.variant)
    parts = {
        name: load_single_file(path, name, model.components[name], dtypes["default"], device, on_host)
        for name, path in settings.transformer_files.items()
    }
    if settings.weights == "random":
        parts |= _random_parts(settings, model, dtypes, device, on_host, checkpoint)
    if without_blocks:
        parts |= _transformers_without_blocks(model, dtypes["default"], checkpoint)
    pipeline = assemble(settings, model, parts, dtypes, checkpoint)
    _check_precision(pipeline, dtypes["default"])
    if model.makes_up_inputs(settings):
        KNOWN_FAMILIES[model.family].make_up_image_encoder(pipeline)
    if "guider" in model.components:
        pipeline.guider = pipeline.guider.new(guidance_scale=settings.guidance_scale, enabled=settings.guided)
    if settings.scheduler or settings.flow_shift:
        scheduler_class = getattr(diffusers, settings.scheduler) if settings.scheduler else type(pipeline.scheduler)
        pipeline.scheduler = scheduler_class.from_config(pipeline.scheduler.config, **model.scheduler_changes)
    pipeline.set_progress_bar_config(disable=True)
    if on_host:
        pin_execution_device(pipeline, device)
        if not without_blocks:  # A checkpoint is there already, and an unread weight cannot be moved.
            pipeline.to("cpu", silence_dtype_warnings=True)
    else:
        move_to_device(pipeline, settings, model, device, decodes=rank == 0)
    load_loras(pipeline, settings)
    return pipeline


def left_out_parts(settings: Settings, model: Model) -> tuple[str, ...]:
    """Random weights are nobody's model, and make noise, so there is nothing for a safety checker to guard."""
    is_unguarded = settings.weights == "random" or not settings.safety_checker
    return (
        *(_ENCODERS if model.makes_up_inputs(settings) else ()),
        *([SAFETY_CHECKER] if is_unguarded else []),
        *unused_parts(model.pipeline.class_name, settings.pipeline_args),
    )


def assemble(settings: Settings, model: Model, parts: dict[str, Any], dtypes: Dtypes, source: Checkpoint) -> Pipeline:
    pipeline_class = getattr(diffusers, FAMILIES[model.family].pipeline_class(settings, model))
    if model.is_modular:
        return _assemble_modular(pipeline_class, settings, model, parts, dtypes, source)
    accepted, left_out = inspect.signature(pipeline_class).parameters, left_out_parts(settings, model)
    parts = {name: None for name in left_out if name in accepted} | parts
    if SAFETY_CHECKER in left_out and "enable_safety_checker" in accepted:
        parts["enable_safety_checker"] = False
    if settings.weights == "pretrained":
        return pipeline_class.from_pretrained(source.folder, dtype=dtypes, variant=source.variant or None, **parts)
    absent = {name: None for name, one in accepted.items() if one.default is one.empty}
    given = absent | model.pipeline.config | parts
    return pipeline_class(**{name: value for name, value in given.items() if name in accepted})


def _assemble_modular(
    pipeline_class: Any, settings: Settings, model: Model, parts: dict[str, Any], dtypes: Dtypes, source: Checkpoint
) -> Pipeline:
    blocks = modular.blocks_for(pipeline_class, model.pipeline.config, model.uses_image(settings))
    if model.makes_up_inputs(settings):
        blocks = modular.without_encoders(blocks)
    encoders = {name: replace(part, library="transformers") for name, part in model.encoders.items()}
    stored = model.components | encoders | model.preprocessors
    for name in [spec.name for spec in blocks.expected_components if spec.name in stored.keys() - parts.keys()]:
        part_class, folder = class_of(stored[name]), Path(source.folder, name)
        if name == "guider" and not folder.exists():
            continue  # The pipeline makes its own.
        if issubclass(part_class, nn.Module):
            variant = source.variant if any(folder.glob(f"*.{source.variant}[.-]*")) else None
            parts[name] = part_class.from_pretrained(folder, dtype=dtypes.get(name, dtypes["default"]), variant=variant)
        else:
            parts[name] = part_class.from_pretrained(folder)
    pipeline = modular.assemble(pipeline_class, blocks, model.pipeline.config, parts)
    if hasattr(pipeline, "enable_safety_checker"):
        is_wanted = model.has_safety_checker and SAFETY_CHECKER not in left_out_parts(settings, model)
        pipeline.enable_safety_checker() if is_wanted else pipeline.disable_safety_checker()
    return pipeline


def _check_precision(pipeline: Pipeline, dtype: torch.dtype) -> None:
    for transformer in transformers_of(pipeline):
        is_quantised = getattr(transformer, "is_quantized", False) or hasattr(transformer, "hf_quantizer")
        if not is_quantised and dtype not in {weight.dtype for weight in transformer.parameters()}:
            raise Refusal(f"diffusers {diffusers.__version__} loaded {transformer.dtype} for {dtype}. Upgrade it.")


def _transformers_without_blocks(model: Model, dtype: torch.dtype, source: Checkpoint) -> dict[str, Any]:
    loaded = {
        name: load_without_blocks(Path(source.folder, name), source.variant, part, dtype, FAMILIES[model.family])
        for name, part in model.components.items()
        if name in DENOISERS
    }
    return {name: transformer for name, transformer in loaded.items() if transformer is not None}


def _random_parts(
    settings: Settings, model: Model, dtypes: Dtypes, device: torch.device, on_host: bool, source: Checkpoint
) -> dict[str, Any]:
    encoders = {} if model.makes_up_inputs(settings) else model.encoders
    parts = make_preprocessors(model, left_out_parts(settings, model), Path(source.folder))
    # The other weights are the same with and without the encoders.
    seeds = {name: seed for seed, name in enumerate([*sorted(model.components), *sorted(encoders)], _WEIGHT_SEED)}
    for name, part in encoders.items():
        parts[name] = build_encoder(part, dtypes["default"], device, seeds[name], on_host or settings.offload_encoders)
    for name in model.components.keys() - settings.transformer_files.keys():
        parts[name] = build_random(
            model.components[name], dtypes.get(name, dtypes["default"]), device, seeds[name], on_host
        )
        if isinstance(parts[name], nn.Module) and not model.traits.plain_loop:
            draw_blank_weights(parts[name])
    return parts
