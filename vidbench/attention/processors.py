"""The attention processors of all families. They take the place of diffusers', and call `Attention`."""

from typing import Any

import torch
from torch import Tensor

from vidbench.attention.layer import Attention
from vidbench.layers.fused_norm import FusedNorm

# The cosines and sines of a rotary embedding. They repeat every angle twice.
Tables = tuple[Tensor, Tensor]

# diffusers finds the image's tokens in Wan's context by taking the text to be this long.
_TEXT_TOKENS = 512


class VideoProcessor:
    """Self-attention spans the ranks. Cross-attention stays local, because every rank has the whole text."""

    def __init__(self, attention: Attention) -> None:
        self.attention = attention

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        rotary_emb: Tables | None = None,
    ) -> Tensor:
        if encoder_hidden_states is None:
            attended = self.attention.over_video(*_project(attn, hidden_states, rotary_emb))
        else:
            query = _position(attn.norm_q, attn.to_q(hidden_states), attn.heads)
            attended = self._over_context(attn, query, encoder_hidden_states, attention_mask)
        output: Tensor = attn.to_out[0](attended.flatten(2))
        return output

    def _over_context(self, attn: Any, query: Tensor, context: Tensor, text_bias: Tensor | None) -> Tensor:
        """An image's tokens come before the text's, and have a softmax of their own."""
        text_tokens = _TEXT_TOKENS if text_bias is None else text_bias.shape[-1]
        text = context if attn.add_k_proj is None else context[:, -text_tokens:]
        key, value = _keys_and_values(text, attn.heads, attn.to_k, attn.norm_k, attn.to_v)
        attended = self.attention.over_context(query, key, value, text_bias)
        if attn.add_k_proj is None:
            return attended
        image = context[:, :-text_tokens]
        key, value = _keys_and_values(image, attn.heads, attn.add_k_proj, attn.norm_added_k, attn.add_v_proj)
        return attended + self.attention.over_context(query, key, value)


class JointProcessor:
    """One attention over the video and, after it, the text. The order of the two makes no difference.

    It never builds a mask: `padding` gives each sample's rows of padding, which must be the text's last. Those rows
    get other values than stock's, which nothing reads.
    """

    def __init__(self, attention: Attention) -> None:
        self.attention = attention
        self.padding: tuple[int, ...] = ()

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Tables | None = None,
    ) -> tuple[Tensor, Tensor]:
        video, text = hidden_states, encoder_hidden_states
        has_text_layers = attn.add_q_proj is not None
        if has_text_layers:
            pairs = zip(_project(attn, video, image_rotary_emb), _project_text(attn, text), strict=True)
            query, key, value = (torch.cat(pair, dim=1) for pair in pairs)
        else:
            query, key, value = _project(attn, torch.cat([video, text], dim=1), image_rotary_emb)
        attended = self.attention.over_video(query, key, value, text.shape[1], self.padding).flatten(2)
        video_tokens = video.shape[1]
        if has_text_layers:
            return attn.to_out[0](attended[:, :video_tokens]), attn.to_add_out(attended[:, video_tokens:])
        output = attended if attn.to_out is None else attn.to_out[0](attended)
        return output[:, :video_tokens], output[:, video_tokens:]


def _project(attn: Any, states: Tensor, tables: Tables | None) -> tuple[Tensor, Tensor, Tensor]:
    query = _position(attn.norm_q, attn.to_q(states), attn.heads, tables)
    return query, *_keys_and_values(states, attn.heads, attn.to_k, attn.norm_k, attn.to_v, tables)


def _project_text(attn: Any, text: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    query = _position(attn.norm_added_q, attn.add_q_proj(text), attn.heads)
    return query, *_keys_and_values(text, attn.heads, attn.add_k_proj, attn.norm_added_k, attn.add_v_proj)


def _keys_and_values(
    states: Tensor, heads: int, to_key: Any, norm: Any, to_value: Any, tables: Tables | None = None
) -> tuple[Tensor, Tensor]:
    return _position(norm, to_key(states), heads, tables), to_value(states).unflatten(2, (heads, -1))


def _position(norm: Any, states: Tensor, heads: int, tables: Tables | None = None) -> Any:
    """Normalises, splits into heads and rotates. A weight as wide as one head means a norm for each head."""
    turns = [_by_head(table, heads) for table in tables or ()]
    if isinstance(norm, FusedNorm):
        return norm(states.unflatten(2, (heads, -1)), *turns)
    if norm.weight.shape[0] == states.shape[2]:
        states = norm(states).unflatten(2, (heads, -1))
    else:
        states = norm(states.unflatten(2, (heads, -1)))
    return _rotate(states, *turns) if turns else states


def _by_head(table: Tensor, heads: int) -> Any:
    """To [batch or 1, tokens, heads or 1, head size], from [tokens, head size] or [batch, tokens, all channels]."""
    if table.ndim == 2:
        return table[None, :, None]
    return table.unflatten(2, (heads, -1)) if table.ndim == 3 else table


def _rotate(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns each pair of channels by its angle. Rows past the tables' end are text, and stay as they are."""
    video_tokens = cos.shape[1]
    even, odd = states[:, :video_tokens].unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = cos[..., ::2], sin[..., ::2]
    pairs = ((even * cos - odd * sin).to(states.dtype), (even * sin + odd * cos).to(states.dtype))
    turned = torch.stack(pairs, dim=-1).flatten(-2)
    return turned if video_tokens == states.shape[1] else torch.cat([turned, states[:, video_tokens:]], dim=1)
