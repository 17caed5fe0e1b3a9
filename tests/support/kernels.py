"""Attention kernels as a user would write them. Tensors are [batch, tokens, heads, head size]."""

import torch


def kernel(name):
    return f"{__file__}:{name}"


def _scores(query, key):
    return torch.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5


def plain(query, key, value):
    return torch.einsum("bhqk,bkhd->bqhd", _scores(query, key).softmax(-1), value)


def with_lse(query, key, value, return_lse=False):
    output = plain(query, key, value)
    return (output, _scores(query, key).logsumexp(-1)) if return_lse else output


def rounded(query, key, value):
    return plain(query.bfloat16(), key.bfloat16(), value.bfloat16()).to(query.dtype)


def heads_first(query, key, value):
    return plain(query, key, value).transpose(1, 2)


def through_sdpa(query, key, value):
    """Looks the function up at each call, where a router has put its own."""
    heads_first = (one.transpose(1, 2) for one in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)


def half_the_keys(query, key, value):
    return plain(query, key[:, ::2], value[:, ::2])
