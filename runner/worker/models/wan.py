"""Wan 2.1 and 2.2, from text or from an image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from runner.events import Stream
from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.attention.fused_norm import FusedNorm
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.splitting import gather_output, split_arguments, split_output
from runner.worker.models.family import (
    KnownFamily,
    Pipeline,
    Transformer,
    embed_prompts,
    embed_text,
    stream,
    transformers_of,
)
from runner.worker.patching import patched

_TEXT_TOKENS = 512
_IMAGE_TOKENS = 257


class Wan(KnownFamily):
    def pipeline_class(self, settings: Settings, model: Model) -> str:
        return "WanImageToVideoPipeline" if settings.image else model.pipeline.class_name

    def extra_arguments(self, settings: Settings) -> dict[str, Any]:
        return {"guidance_scale_2": settings.guidance_scale_2 or None}

    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        return embed_prompts(settings, model.text_tokens, model.transformer.config["text_dim"])

    def make_up_image_encoder(self, pipeline: Pipeline) -> None:
        # The pipeline refuses embeddings beside an image, and needs the image for its VAE.
        config = transformers_of(pipeline)[0].config
        if width := config.image_dim:
            tokens = (config.pos_embed_seq_len or 0) // 2 or _IMAGE_TOKENS
            states = torch.cat([embed_text(name, tokens, width)[0] for name in ("image", "last image")])
            pipeline.encode_image = lambda image, device: states[: 2 if isinstance(image, list) else 1].to(device)

    def blocks(self, transformer: Transformer) -> list[nn.Module]:
        return list(transformer.blocks)

    def streams(self, arguments: dict[str, Any]) -> list[Stream]:
        image = arguments.get("encoder_hidden_states_image")
        return super().streams(arguments) + ([] if image is None else [stream("image", image)])

    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        for block in self.blocks(transformer):
            cross_attention = block.get_submodule("attn2")
            yield block.get_submodule("attn1"), ("to_q", "to_k", "to_v")
            yield cross_attention, ("to_k", "to_v")
            if cross_attention.add_k_proj is not None:
                yield cross_attention, ("add_k_proj", "add_v_proj")

    def set_attention(self, transformer: Transformer, attention: Attention, settings: Settings) -> None:
        transformer.set_attn_processor(WanProcessor(attention))

    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        split_output(transformer.rope, mesh, dim=1)
        split_arguments(transformer.blocks[0], mesh, "hidden_states")
        split_arguments(transformer, mesh, "timestep")
        gather_output(transformer.proj_out, mesh)

    @contextmanager
    def reading_latents(self, pipeline: Pipeline, settings: Settings) -> Iterator[Callable[[Tensor], Tensor]]:
        if not (settings.image and pipeline.config.get("expand_timesteps")):
            yield lambda sample: sample
            return
        # After its last step, Wan 5B puts the image's latents in place of the first frame's.
        prepare, kept = pipeline.prepare_latents, {}

        def prepare_and_keep(*args: Any, **kwargs: Any) -> Any:
            latents, kept["image"], kept["mask"] = prepare(*args, **kwargs)
            return latents, kept["image"], kept["mask"]

        with patched(pipeline, "prepare_latents", prepare_and_keep):
            yield lambda sample: torch.lerp(kept["image"].expand_as(sample), sample, kept["mask"])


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
        if encoder_hidden_states is None:
            assert rotary_emb is not None
            query = _position(attn.norm_q, attn.to_q(hidden_states), attn.heads, rotary_emb)
            key = _position(attn.norm_k, attn.to_k(hidden_states), attn.heads, rotary_emb)
            attended = self.attention.over_video(query, key, attn.to_v(hidden_states).unflatten(2, (attn.heads, -1)))
        else:
            query = attn.norm_q(attn.to_q(hidden_states)).unflatten(2, (attn.heads, -1))
            attended = self._over_context(attn, query, encoder_hidden_states, attention_mask)
        output: Tensor = attn.to_out[0](attended.flatten(2))
        return output

    def _over_context(self, attn: Any, query: Tensor, context: Tensor, text_bias: Tensor | None) -> Tensor:
        """An image's tokens come before the text's, and have a softmax of their own."""
        text_tokens = _TEXT_TOKENS if text_bias is None else text_bias.shape[-1]
        text = context if attn.add_k_proj is None else context[:, -text_tokens:]
        key, value = _project(text, attn.heads, attn.to_k, attn.norm_k, attn.to_v)
        attended = self.attention.over_context(query, key, value, text_bias)
        if attn.add_k_proj is None:
            return attended
        image = _project(context[:, :-text_tokens], attn.heads, attn.add_k_proj, attn.norm_added_k, attn.add_v_proj)
        return attended + self.attention.over_context(query, *image)


def _position(norm: nn.Module, states: Tensor, heads: int, tables: tuple[Tensor, Tensor]) -> Any:
    if isinstance(norm, FusedNorm):
        return norm(states.unflatten(2, (heads, -1)), *tables)
    return _rotate(norm(states).unflatten(2, (heads, -1)), *tables)


def _project(states: Tensor, heads: int, to_key: Any, norm: Any, to_value: Any) -> tuple[Tensor, Tensor]:
    return norm(to_key(states)).unflatten(2, (heads, -1)), to_value(states).unflatten(2, (heads, -1))


def _rotate(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns each pair of channels by its angle. The tables repeat every angle twice."""
    even, odd = states.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = cos[..., ::2], sin[..., ::2]
    turned = ((even * cos - odd * sin).to(states.dtype), (even * sin + odd * cos).to(states.dtype))
    return torch.stack(turned, dim=-1).flatten(-2)
