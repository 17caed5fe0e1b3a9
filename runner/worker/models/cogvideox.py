"""CogVideoX: joint attention over the text and the video, with no mask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from diffusers.models.embeddings import apply_rotary_emb
from torch import Tensor, nn

from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.attention.fused_norm import FusedNorm
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.splitting import change_arguments, gather_output, split_arguments
from runner.worker.models.family import KnownFamily, Pipeline, Transformer, embed_prompts


class CogVideoX(KnownFamily):
    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        return embed_prompts(settings, model.text_tokens, model.transformer.config["text_embed_dim"])

    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        for block in transformer.transformer_blocks:
            yield block.attn1, ("to_q", "to_k", "to_v")

    def set_attention(self, transformer: Transformer, attention: Attention, settings: Settings) -> None:
        transformer.set_attn_processor(CogVideoXProcessor(attention))

    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        # Only the larger models have rotary tables, and their pipeline builds them.
        if transformer.config.use_rotary_positional_embeddings:
            change_arguments(
                transformer, lambda tables: (tuple(mesh.split(table, 0) for table in tables),), "image_rotary_emb"
            )
        split_arguments(transformer.transformer_blocks[0], mesh, "hidden_states")
        gather_output(transformer.proj_out, mesh)

    @contextmanager
    def reading_latents(self, pipeline: Pipeline, settings: Settings) -> Iterator[Callable[[Tensor], Tensor]]:
        yield lambda sample: sample.to(getattr(torch, settings.dtype))


class CogVideoXProcessor:
    """Puts the text after the video, where diffusers puts it before. Attention does not depend on the order."""

    def __init__(self, attention: Attention) -> None:
        self.attention = attention

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        image_rotary_emb: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        video_tokens, text_tokens = hidden_states.shape[1], encoder_hidden_states.shape[1]
        states = torch.cat([hidden_states, encoder_hidden_states], dim=1)
        query, key, value = (to(states).unflatten(2, (attn.heads, -1)) for to in (attn.to_q, attn.to_k, attn.to_v))
        query, key = _position(attn.norm_q, query, image_rotary_emb), _position(attn.norm_k, key, image_rotary_emb)
        output = attn.to_out[0](self.attention.over_video(query, key, value, text_tokens).flatten(2))
        return output[:, :video_tokens], output[:, video_tokens:]


def _position(norm: nn.Module, states: Tensor, tables: tuple[Tensor, Tensor] | None) -> Any:
    """The tables cover the video's rows alone."""
    if tables is None:
        return norm(states)
    if isinstance(norm, FusedNorm):
        return norm(states, *(table[None, :, None] for table in tables))
    states, video_tokens = norm(states), tables[0].shape[0]
    states[:, :video_tokens] = apply_rotary_emb(states[:, :video_tokens], tables, sequence_dim=1)
    return states
