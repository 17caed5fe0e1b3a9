"""HunyuanVideo-1.5: joint attention over the video and three padded streams, whose valid tokens come first."""

from collections.abc import Iterator
from typing import Any

import torch
from diffusers.models.embeddings import apply_rotary_emb
from torch import Tensor, nn

from runner.events import Stream
from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.attention.fused_norm import FusedNorm
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.splitting import change_arguments, gather_output, split_arguments, split_output
from runner.worker.models.family import KnownFamily, Transformer, embed_prompts, stream

_GLYPH_TOKENS = 256


class Hunyuan(KnownFamily):
    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        config = model.transformer.config
        arguments = embed_prompts(settings, model.text_tokens, config["text_embed_dim"], "prompt_embeds_mask")
        # The second encoder runs only on text in quotes. Otherwise its stream is all padding.
        for prefix in ("", "negative_"):
            arguments[f"{prefix}prompt_embeds_2"] = torch.zeros(1, _GLYPH_TOKENS, config["text_embed_2_dim"])
            arguments[f"{prefix}prompt_embeds_mask_2"] = torch.zeros(1, _GLYPH_TOKENS, dtype=torch.bool)
        return arguments

    def video_attentions(self, transformer: Transformer) -> list[nn.Module]:
        return [block.get_submodule("attn") for block in self.blocks(transformer)]

    def streams(self, arguments: dict[str, Any]) -> list[Stream]:
        image = arguments["image_embeds"]
        return [
            *super().streams(arguments),
            stream("quoted text", arguments["encoder_hidden_states_2"], arguments["encoder_attention_mask_2"]),
            stream("image", image, image.any().expand(image.shape[:2])),
        ]

    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        for block in transformer.transformer_blocks:
            yield block.attn, ("to_q", "to_k", "to_v")
            yield block.attn, ("add_q_proj", "add_k_proj", "add_v_proj")

    def set_attention(self, transformer: Transformer, attention: Attention, settings: Settings) -> None:
        processor = HunyuanProcessor(attention)

        def read_mask(text: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            """Waits for the device, as the stock forward pass has just done. Later blocks inherit the text."""
            valid = mask.sum(1).tolist()
            kept = max(*valid, 1) if settings.trim_text else text.shape[1]
            processor.padding = tuple(kept - tokens for tokens in valid)
            return text[:, :kept].contiguous(), mask

        change_arguments(transformer.transformer_blocks[0], read_mask, "encoder_hidden_states", "attention_mask")
        # Not the whole model's processors: the text refiner has attention of its own.
        for block in transformer.transformer_blocks:
            block.attn.set_processor(processor)

    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        split_output(transformer.rope, mesh, dim=0)
        split_arguments(transformer.transformer_blocks[0], mesh, "hidden_states")
        gather_output(transformer.proj_out, mesh)


class HunyuanProcessor:
    """Goes by `padding`, and never builds the mask. Padded rows get other values than stock's, which nothing reads."""

    def __init__(self, attention: Attention) -> None:
        self.attention = attention
        self.padding: tuple[int, ...] = ()

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: Tensor,
        image_rotary_emb: tuple[Tensor, Tensor],
    ) -> tuple[Tensor, Tensor]:
        heads, video_tokens = (attn.heads, -1), hidden_states.shape[1]
        query, key, value = (to(hidden_states).unflatten(2, heads) for to in (attn.to_q, attn.to_k, attn.to_v))
        text_query, text_key, text_value = (
            to(encoder_hidden_states).unflatten(2, heads) for to in (attn.add_q_proj, attn.add_k_proj, attn.add_v_proj)
        )
        query, key = _position(attn.norm_q, query, image_rotary_emb), _position(attn.norm_k, key, image_rotary_emb)
        attended = self.attention.over_video(
            torch.cat([query, attn.norm_added_q(text_query)], dim=1),
            torch.cat([key, attn.norm_added_k(text_key)], dim=1),
            torch.cat([value, text_value], dim=1),
            encoder_hidden_states.shape[1],
            self.padding,
        ).flatten(2)
        return attn.to_out[0](attended[:, :video_tokens]), attn.to_add_out(attended[:, video_tokens:])


def _position(norm: nn.Module, states: Tensor, tables: tuple[Tensor, Tensor]) -> Any:
    if isinstance(norm, FusedNorm):
        return norm(states, *(table[None, :, None] for table in tables))
    return apply_rotary_emb(norm(states), tables, sequence_dim=1)
