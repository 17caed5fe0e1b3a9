"""Normalises queries or keys and turns them by their rotary angles, in one read and one write."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@torch.library.custom_op("vidbench::norm_rotate", mutates_args=())
def norm_rotate(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    centred: bool,
    cos: Tensor | None,
    sin: Tensor | None,
) -> Tensor:
    """`states` is [batch, tokens, heads, head size]. A weight as wide as one head means a norm for each head.

    The tables broadcast to `states` and repeat every angle twice. Tokens past their end are not turned.
    """
    batch, tokens, heads, head_size = states.shape
    states = states if states.stride(3) == 1 else states.contiguous()
    output = states.new_empty(states.shape)
    table_strides = (0, 0, 0)
    if cos is not None and sin is not None:
        cos, sin = cos.contiguous(), sin.contiguous()
        table_strides = (cos.stride(0) * (cos.shape[0] > 1), cos.stride(1), cos.stride(2) * (cos.shape[2] > 1))
    head_block, size_block = triton.next_power_of_2(heads), triton.next_power_of_2(head_size)
    _normalize_and_rotate[(tokens * batch,)](
        *(states, weight, bias, cos, sin, output, eps, batch, tokens, 0 if cos is None else cos.shape[1]),
        *states.stride()[:3],
        *table_strides,
        *(heads, head_size, head_block, size_block, weight.numel() == head_size, centred),
        num_warps=4 if head_block * size_block <= 4096 else 8,
    )
    return output


norm_rotate.register_fake(lambda states, *_: states.new_empty(states.shape))


@triton.jit
def _normalize_and_rotate(
    states: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    output: tl.tensor,
    eps: tl.tensor,
    batch: tl.tensor,
    tokens: tl.tensor,
    turned_tokens: tl.tensor,
    sample_stride: tl.tensor,
    token_stride: tl.tensor,
    head_stride: tl.tensor,
    table_sample_stride: tl.tensor,
    table_token_stride: tl.tensor,
    table_head_stride: tl.constexpr,
    heads: tl.constexpr,
    head_size: tl.constexpr,
    head_block: tl.constexpr,
    size_block: tl.constexpr,
    per_head: tl.constexpr,
    centred: tl.constexpr,
) -> None:
    # The samples of one token run side by side, so that they share its angles in the cache.
    row = tl.program_id(0).to(tl.int64)
    token, sample = row // batch, row % batch
    head, channel = tl.arange(0, head_block)[:, None], tl.arange(0, size_block)[None, :]
    inside = (head < heads) & (channel < head_size)
    place = head * head_size + channel
    first = states + sample * sample_stride + token * token_stride
    values = tl.load(first + head * head_stride + channel, inside, other=0).to(tl.float32)

    if centred:
        values = tl.where(inside, values - _mean(values, heads, head_size, per_head), 0)
    values *= tl.rsqrt(_mean(values * values, heads, head_size, per_head) + eps)
    weight_place = head * (0 if per_head else head_size) + channel
    values *= tl.load(weight + weight_place, inside).to(tl.float32)
    if bias is not None:
        values += tl.load(bias + weight_place, inside).to(tl.float32)

    if cos is not None:
        angles = sample * table_sample_stride + token * table_token_stride + head * table_head_stride + channel
        turned = inside & (tl.zeros_like(channel) + token < turned_tokens)
        even, odd = tl.split(tl.reshape(values, (head_block, size_block // 2, 2)))
        quarter_turned = tl.reshape(tl.join(-odd, even), (head_block, size_block))
        values *= tl.load(cos + angles, turned, other=1).to(tl.float32)
        values += quarter_turned * tl.load(sin + angles, turned, other=0).to(tl.float32)
    tl.store(output + (sample * tokens + token) * (heads * head_size) + place, values, inside)


@triton.jit
def _mean(values: tl.tensor, heads: tl.constexpr, head_size: tl.constexpr, per_head: tl.constexpr) -> tl.tensor:
    mean = tl.sum(values, 1, keep_dims=True) / head_size
    if not per_head:
        mean = tl.sum(mean, 0, keep_dims=True) / heads
    return mean
