"""Applies the settings to a stock pipeline, in the one order in which they work together."""

import torch

from runner.settings.families import TRAITS
from runner.settings.plan import Plan
from runner.worker.attention.fused_norm import fuse_norms
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.providers import load_provider
from runner.worker.models import FAMILIES, KNOWN_FAMILIES
from runner.worker.models.family import Pipeline, transformers_of
from runner.worker.optimizations.compile import compile_transformer
from runner.worker.optimizations.cuda_graph import replay_as_graph
from runner.worker.optimizations.decoder import change_decoder
from runner.worker.optimizations.fp8_linear import quantize_linears
from runner.worker.optimizations.fused_gelu import fuse_gelu
from runner.worker.optimizations.fused_projections import fuse_projections
from runner.worker.optimizations.guidance import batch_guidance, split_guidance
from runner.worker.optimizations.offload import offload, offload_encoders
from runner.worker.optimizations.persistent_reductions import keep_rows_in_registers
from runner.worker.optimizations.plugin import apply_plugin
from runner.worker.optimizations.shared_attention import share_first_attention
from runner.worker.optimizations.step_cache import cache_steps
from runner.worker.optimizations.trimmed_context import ContextTrimmer
from runner.worker.residence import move_to_device


def make_attention(plan: Plan, mesh: Mesh | None) -> Attention | None:
    name = plan.actual.attention_provider
    return None if name == "stock" else Attention(load_provider(name, plan.kernel_module), mesh)


def change_model(
    pipeline: Pipeline, plan: Plan, attention: Attention | None, device: torch.device, rank: int = 0
) -> Pipeline:
    """The options that change what the modules compute, and then the plugin."""
    settings, mesh = plan.actual, attention.mesh if attention else None
    if settings.tf32:
        torch.set_float32_matmul_precision("high")
    if settings.scalar_timestep and pipeline.config.get("expand_timesteps"):
        pipeline.register_to_config(expand_timesteps=False)
    if settings.vae_tiling:
        pipeline.vae.enable_tiling()
    if settings.vae_slicing:
        pipeline.vae.enable_slicing()
    if settings.changes_decoder:
        change_decoder(pipeline.vae, settings)
    for transformer in transformers_of(pipeline):
        if settings.fuse_qkv:
            fuse_projections(transformer, KNOWN_FAMILIES[plan.model.family])
        if settings.quantize == "fp8":
            quantize_linears(transformer, FAMILIES[plan.model.family], device)
        if settings.fuse_gelu:
            fuse_gelu(transformer, KNOWN_FAMILIES[plan.model.family])
        if settings.fuse_qk_norm:
            for module in KNOWN_FAMILIES[plan.model.family].video_attentions(transformer):
                fuse_norms(module)
        if attention:
            KNOWN_FAMILIES[plan.model.family].set_attention(transformer, attention, settings)
        if mesh:
            KNOWN_FAMILIES[plan.model.family].split_tokens(transformer, mesh)
        if settings.layerwise_casting:
            transformer.enable_layerwise_casting(torch.float8_e4m3fn, getattr(torch, settings.dtype))
    if settings.offload == "none":
        move_to_device(pipeline, settings, plan.model, device, rank)
    return apply_plugin(pipeline, settings.plugin) if settings.plugin else pipeline


def change_execution(pipeline: Pipeline, plan: Plan, mesh: Mesh | None, device: torch.device) -> None:
    """The options that change how the modules are called. Each wraps `forward` around the one before."""
    settings, traits = plan.actual, TRAITS[plan.model.family]
    if settings.persistent_reductions:
        keep_rows_in_registers(pipeline)
    for transformer in transformers_of(pipeline):
        trimmer = None
        if settings.trim_context and traits.cross_attention:
            trimmer = ContextTrimmer(transformer, KNOWN_FAMILIES[plan.model.family], traits.cross_attention == "masked")
        if settings.share_first_attention and traits.cross_attention:
            share_first_attention(transformer, KNOWN_FAMILIES[plan.model.family])
        if settings.compile_mode != "none":
            compile_transformer(transformer, FAMILIES[plan.model.family], settings)
        if settings.step_cache != "none":
            cache_steps(transformer, pipeline, settings)
        if settings.cudagraph:
            replay_as_graph(transformer)
        if trimmer:
            trimmer.wrap()
        if settings.guidance == "batched" and not traits.batches_guidance:
            batch_guidance(transformer)
        if mesh and settings.guidance == "parallel":
            split_guidance(transformer, mesh.guidance, traits.batches_guidance)
    if settings.offload != "none":
        offload(pipeline, settings, device)
    if settings.offload_encoders:
        offload_encoders(pipeline, device)
