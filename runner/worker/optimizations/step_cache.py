"""diffusers' caches, which reuse work from earlier steps."""

from typing import Any

from diffusers import hooks
from diffusers.hooks._helpers import TransformerBlockMetadata, TransformerBlockRegistry
from diffusers.models.transformers.transformer_hunyuan_video15 import HunyuanVideo15TransformerBlock

from runner.settings.schema import Settings
from runner.worker.models.family import Pipeline, Transformer

# TaylorSeer's own patterns miss modules named attn1 and attn2, and it then does nothing.
_ATTENTION_MODULES = r"\w*blocks\.\d+\.attn\d?"


def cache_steps(transformer: Transformer, pipeline: Pipeline, settings: Settings) -> None:
    if any(isinstance(module, HunyuanVideo15TransformerBlock) for module in transformer.modules()):
        layout = TransformerBlockMetadata(return_hidden_states_index=0, return_encoder_hidden_states_index=1)
        TransformerBlockRegistry.register(HunyuanVideo15TransformerBlock, layout)
    transformer.enable_cache(_config(pipeline, settings))


def _config(pipeline: Pipeline, settings: Settings) -> Any:
    if settings.step_cache == "taylorseer":
        return hooks.TaylorSeerCacheConfig(cache_identifiers=[_ATTENTION_MODULES])
    if settings.step_cache == "pyramid":
        return hooks.PyramidAttentionBroadcastConfig(
            spatial_attention_block_skip_range=2, current_timestep_callback=lambda: pipeline.current_timestep
        )
    threshold = {"threshold": settings.step_cache_threshold} if settings.step_cache_threshold else {}
    return {"first_block": hooks.FirstBlockCacheConfig, "sea": hooks.SeaCacheConfig}[settings.step_cache](**threshold)
