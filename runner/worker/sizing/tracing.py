"""Makes a step and one decode with the real modules and no weights, to see how much memory they take."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from runner.preflight.tracer import Question, Traced, Weights
from runner.worker.building.classes import class_of
from runner.worker.building.preprocessors import make_preprocessors
from runner.worker.building.random_weights import build_empty
from runner.worker.loading import Checkpoint, assemble, left_out_parts
from runner.worker.projection import projected_mesh
from runner.worker.sizing.shapes_only import META, Counter, counting
from runner.worker.workload import Workload
from vidbench.families import KNOWN_FAMILIES
from vidbench.pipelines.parts import Pipeline, models_of
from vidbench.pipelines.patching import patched, wrap
from vidbench.pipelines.residence import blocks_of, pin_execution_device
from vidbench.pipelines.target import Target
from vidbench.pipelines.this_process import first_line
from vidbench.settings.model import Model
from vidbench.settings.schema import Settings
from vidbench.techniques import enlist
from vidbench.techniques.quantize import quantisable_layers

_STEPS_THAT_FILL_A_CACHE = 3


def answer(question: Question) -> Traced | str:
    """Or why there is none. A model may do anything with values that it does not have."""
    try:
        return trace(question.settings, question.model)
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}"


def trace(settings: Settings, model: Model) -> Traced:
    """Of rank 0, whose shares are the largest."""
    is_compiled = settings.compile_mode != "none" and settings.dtype != "float32"
    settings = replace(settings, compile_mode="none")
    pipeline = _empty_pipeline(settings, model)
    mesh = projected_mesh(settings, lambda size, is_hidden: None) if settings.world_size > 1 else None
    target = enlist(Target(pipeline, settings, model, META, mesh=mesh, warn=lambda _: None))
    in_fp8 = {id(one.get_submodule(name).weight) for one, name in quantisable_layers(target)}
    weights = {name: _weigh(part, in_fp8) for name, part in models_of(pipeline).items()}
    target.change()
    weights["vae"] = _weigh(pipeline.vae, set())
    peaks: dict[str, int] = {}
    with counting() as counter:
        for transformer in target.transformers:
            wrap(transformer, partial(_after_ending, "encode", peaks, counter))
            for block in target.family.blocks(transformer) if is_compiled else ():
                wrap(block, partial(_fused, counter))
        wrap(pipeline.vae, partial(_after_ending, "denoise", peaks, counter), "decode")
        wrap(pipeline.vae.decoder, counter.once_for_each_shape)
        decodes = settings.scope == "pipeline"
        steps = 1 if settings.step_cache == "none" else _STEPS_THAT_FILL_A_CACHE
        Workload(settings, model, META).run(pipeline, steps + model.traits.steps_short, decodes)
        peaks.setdefault("decode" if decodes else "denoise", counter.take_peak())
    return Traced(weights, peaks, counter.allocator.reserved, counter.allocator.largest)


def _empty_pipeline(settings: Settings, model: Model) -> Pipeline:
    dtypes = {"default": getattr(torch, settings.dtype), "vae": getattr(torch, model.vae_dtype(settings))}
    parts = make_preprocessors(model, left_out_parts(settings, model), Path(settings.model_id)) | {
        name: build_empty(part, dtypes.get(name, dtypes["default"]))
        if issubclass(class_of(part), nn.Module)
        else class_of(part).from_config(part.config)
        for name, part in model.components.items()
    }
    # They work in place, and a row at a time, which is slow to trace.
    vars(parts["vae"]).update(dict.fromkeys(("blend_h", "blend_v", "blend_t"), lambda first, second, *_: second))
    pipeline = assemble(settings, model, parts, dtypes, Checkpoint(settings.model_id, ""))
    KNOWN_FAMILIES[model.family].make_up_image_encoder(pipeline)
    if "guider" in model.components:
        pipeline.guider = pipeline.guider.new(guidance_scale=settings.guidance_scale, enabled=settings.guided)
    pipeline.set_progress_bar_config(disable=True)
    pin_execution_device(pipeline, META)
    return pipeline


def _weigh(part: nn.Module, in_fp8: set[int]) -> Weights:
    blocks = [sum(weight.nbytes for weight in block.parameters()) for block in blocks_of(part)]
    saved = sum(weight.nbytes - weight.numel() for weight in part.parameters() if id(weight) in in_fp8)
    whole = sum(tensor.nbytes for tensor in (*part.parameters(), *part.buffers()))
    return Weights(whole, in_blocks=sum(blocks), largest_block=max(blocks, default=0), saved_in_fp8=saved)


def _after_ending(
    phase: str, peaks: dict[str, int], counter: Counter, call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if phase not in peaks:
        peaks[phase] = counter.take_peak()
    return call(*args, **kwargs)


def _fused(counter: Counter, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with patched(counter, "fuses", True):
        return forward(*args, **kwargs)
