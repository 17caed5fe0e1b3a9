"""Ulysses: trade a share of the tokens with all heads for all tokens with a share of the heads, and back."""

import torch
from torch import Tensor

from runner.worker.attention.mesh import Mesh, shares

_TOKENS, _HEADS = 1, 2


def to_head_shares(tensors: list[Tensor], mesh: Mesh) -> list[Tensor]:
    heads = shares(tensors[0].shape[_HEADS], mesh.ulysses.size)
    tokens = mesh.ulysses_shares(mesh.ring.index)
    exchanges = [mesh.ulysses.exchange(list(torch.split(tensor, heads, _HEADS)), _TOKENS, tokens) for tensor in tensors]
    return [exchange.joined() for exchange in exchanges]


def to_token_shares(tensor: Tensor, all_heads: int, mesh: Mesh) -> Tensor:
    pieces = list(torch.split(tensor, mesh.ulysses_shares(mesh.ring.index), _TOKENS))
    return mesh.ulysses.exchange(pieces, _HEADS, shares(all_heads, mesh.ulysses.size)).joined()
