"""LTX-Video: self-attention over the video, and masked cross-attention to the text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from diffusers.models.transformers.transformer_ltx import apply_rotary_emb
from torch import Tensor, nn

from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.attention.fused_norm import FusedNorm
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.splitting import gather_output, split_arguments, split_output
from runner.worker.models.family import KnownFamily, Pipeline, Transformer, embed_prompts


class Ltx(KnownFamily):
    def extra_arguments(self, settings: Settings) -> dict[str, Any]:
        return {"frame_rate": settings.fps}

    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        width = model.transformer.config["caption_channels"]
        return embed_prompts(settings, model.text_tokens, width, "prompt_attention_mask")

    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        for block in transformer.transformer_blocks:
            yield block.attn1, ("to_q", "to_k", "to_v")
            yield block.attn2, ("to_k", "to_v")

    def set_attention(self, transformer: Transformer, attention: Attention, settings: Settings) -> None:
        # Cross-attention keeps its stock processor: it is small, and most kernels would drop its mask.
        processor = LtxProcessor(attention)
        for block in transformer.transformer_blocks:
            block.attn1.set_processor(processor)

    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        split_output(transformer.rope, mesh, dim=1)
        split_arguments(transformer.transformer_blocks[0], mesh, "hidden_states")
        gather_output(transformer.proj_out, mesh)

    @contextmanager
    def reading_latents(self, pipeline: Pipeline, settings: Settings) -> Iterator[Callable[[Tensor], Tensor]]:
        frames = (settings.num_frames - 1) // pipeline.vae_temporal_compression_ratio + 1
        height, width = (side // pipeline.vae_spatial_compression_ratio for side in (settings.height, settings.width))
        patch = (pipeline.transformer_spatial_patch_size, pipeline.transformer_temporal_patch_size)
        yield lambda sample: pipeline._unpack_latents(sample, frames, height, width, *patch)


class LtxProcessor:
    def __init__(self, attention: Attention) -> None:
        self.attention = attention

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: None,
        attention_mask: None,
        image_rotary_emb: tuple[Tensor, Tensor],
    ) -> Tensor:
        query = _position(attn.norm_q, attn.to_q(hidden_states), image_rotary_emb)
        key = _position(attn.norm_k, attn.to_k(hidden_states), image_rotary_emb)
        query, key, value = (states.unflatten(2, (attn.heads, -1)) for states in (query, key, attn.to_v(hidden_states)))
        output: Tensor = attn.to_out[0](self.attention.over_video(query, key, value).flatten(2))
        return output


def _position(norm: nn.Module, states: Tensor, tables: tuple[Tensor, Tensor]) -> Any:
    if isinstance(norm, FusedNorm):
        return norm(states, *(table.unflatten(2, (norm.heads, -1)) for table in tables))
    return apply_rotary_emb(norm(states), tables)
