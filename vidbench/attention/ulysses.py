"""Ulysses: trade a share of the tokens with all heads for all tokens with a share of the heads, and back.

Every rank has the text's tokens with all heads, so on the way in it only picks its own heads from them.
"""

import torch
from torch import Tensor

from vidbench.attention.mesh import Mesh, shares

_TOKENS, _HEADS = 1, 2


def to_head_shares(tensors: list[Tensor], text_tokens: int, mesh: Mesh) -> list[Tensor]:
    group, video_tokens = mesh.ulysses, tensors[0].shape[_TOKENS] - text_tokens
    tokens = mesh.ulysses_shares(mesh.ring.index)
    by_head = [torch.split(tensor, shares(tensor.shape[_HEADS], group.size), _HEADS) for tensor in tensors]
    exchanges = [group.exchange([piece[:, :video_tokens] for piece in pieces], _TOKENS, tokens) for pieces in by_head]
    return [
        exchange.joined(*([pieces[group.index][:, video_tokens:]] if text_tokens else []))
        for exchange, pieces in zip(exchanges, by_head, strict=True)
    ]


def to_token_shares(tensor: Tensor, text_tokens: int, all_heads: int, mesh: Mesh) -> Tensor:
    *pieces, text = torch.split(tensor, [*mesh.ulysses_shares(mesh.ring.index), text_tokens], _TOKENS)
    if text_tokens:
        pieces = [torch.cat([piece, text], _TOKENS) for piece in pieces]
    return mesh.ulysses.exchange(pieces, _HEADS, shares(all_heads, mesh.ulysses.size)).joined()
