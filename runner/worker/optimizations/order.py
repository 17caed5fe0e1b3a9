"""Applies the settings to a stock pipeline, in the one order in which they work together."""

import torch

from runner.settings.plan import Plan
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.providers import load_provider
from runner.worker.models import FAMILIES
from runner.worker.models.family import Pipeline, transformers_of
from runner.worker.optimizations.batched_guidance import batch_guidance
from runner.worker.optimizations.compile import compile_transformer
from runner.worker.optimizations.cuda_graph import replay_as_graph
from runner.worker.optimizations.fused_projections import fuse_projections
from runner.worker.optimizations.plugin import apply_plugin


def apply_settings(pipeline: Pipeline, plan: Plan) -> Pipeline:
    settings, family = plan.actual, FAMILIES[plan.model.family]
    mesh = Mesh(settings.ring_degree, settings.ulysses_degree) if settings.world_size > 1 else None

    if settings.tf32:
        torch.set_float32_matmul_precision("high")
    if settings.scalar_timestep and pipeline.config.get("expand_timesteps"):
        pipeline.register_to_config(expand_timesteps=False)
    for transformer in transformers_of(pipeline):
        if settings.fuse_qkv:
            fuse_projections(transformer, family)
        if settings.attention_provider != "stock":
            provider = load_provider(settings.attention_provider, plan.kernel_module)
            family.set_attention(transformer, Attention(provider, mesh))
        if mesh:
            family.split_tokens(transformer, mesh)

    if settings.plugin:
        pipeline = apply_plugin(pipeline, settings.plugin)

    # Each of these wraps `forward` around the one before.
    for transformer in transformers_of(pipeline):
        if settings.compile_mode != "none":
            compile_transformer(transformer, family, settings)
        if settings.cudagraph:
            replay_as_graph(transformer)
        if settings.guidance == "batched":
            batch_guidance(transformer)
    return pipeline
