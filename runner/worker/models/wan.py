"""Wan 2.1 and 2.2."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.splitting import gather_output, split_arguments, split_output
from runner.worker.models.family import Family, Transformer, embed_text


class Wan(Family):
    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        width = model.components["transformer"].config["text_dim"]
        return {
            "prompt_embeds": embed_text(settings.prompt, model.text_tokens, width)[0],
            "negative_prompt_embeds": embed_text(settings.negative_prompt, model.text_tokens, width)[0],
        }

    def blocks(self, transformer: Transformer) -> list[nn.Module]:
        return list(transformer.blocks)

    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        for block in self.blocks(transformer):
            yield block.get_submodule("attn1"), ("to_q", "to_k", "to_v")
            yield block.get_submodule("attn2"), ("to_k", "to_v")

    def set_attention(self, transformer: Transformer, attention: Attention) -> None:
        transformer.set_attn_processor(WanProcessor(attention))

    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        split_output(transformer.rope, mesh, dim=1)
        split_arguments(transformer.blocks[0], mesh, "hidden_states")
        split_arguments(transformer, mesh, "timestep")
        gather_output(transformer.proj_out, mesh)


class WanProcessor:
    """Self-attention spans the ranks. Cross-attention stays local, because every rank has the whole text."""

    def __init__(self, attention: Attention) -> None:
        self.attention = attention

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        rotary_emb: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        heads = (attn.heads, -1)
        query = attn.norm_q(attn.to_q(hidden_states)).unflatten(2, heads)
        key = attn.norm_k(attn.to_k(context)).unflatten(2, heads)
        value = attn.to_v(context).unflatten(2, heads)
        if rotary_emb is not None:
            query, key = _rotate(query, *rotary_emb), _rotate(key, *rotary_emb)
        attend = self.attention.over_video if encoder_hidden_states is None else self.attention.over_context
        output: Tensor = attn.to_out[0](attend(query, key, value).flatten(2))
        return output


def _rotate(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns each pair of channels by its angle. The tables repeat every angle twice."""
    even, odd = states.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = cos[..., ::2], sin[..., ::2]
    turned = ((even * cos - odd * sin).to(states.dtype), (even * sin + odd * cos).to(states.dtype))
    return torch.stack(turned, dim=-1).flatten(-2)
