"""Attention kernels behind one signature.

Queries, keys, values and outputs are [batch, tokens, heads, head size]. The log-sum-exp is [batch, heads, tokens],
in base e and float32.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from runner.settings.kernels import HUB_FA3


@dataclass(frozen=True)
class Provider:
    attend: Callable[[Tensor, Tensor, Tensor], Tensor]
    attend_with_lse: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def load_provider(name: str, module: str | None) -> Provider:
    if module is not None:
        return _flash(load_kernel_module(module).flash_attn_func)
    return {"sdpa": Provider(sdpa, _sdpa_with_lse), "cudnn": Provider(_cudnn, _cudnn_with_lse)}[name]


def load_kernel_module(module: str) -> Any:
    if module == HUB_FA3:
        from kernels import get_kernel

        return get_kernel(HUB_FA3, version=1)
    return importlib.import_module(module)


def _heads_first(*tensors: Tensor) -> list[Tensor]:
    return [tensor.transpose(1, 2) for tensor in tensors]


def sdpa(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    query, key, value = _heads_first(query, key, value)
    return scaled_dot_product_attention(query, key, value, attn_mask=mask).transpose(1, 2)


def _sdpa_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """SDPA keeps its log-sum-exp to itself, so this calls one of the kernels behind it."""
    aten, inputs = torch.ops.aten, _heads_first(query, key, value)
    if query.device.type == "cpu":
        output, lse = aten._scaled_dot_product_flash_attention_for_cpu(*inputs)
    elif query.dtype == torch.float32:
        output, lse, *_ = aten._scaled_dot_product_efficient_attention(*inputs, None, True)
    else:
        output, lse, *_ = aten._scaled_dot_product_flash_attention(*inputs)
    return output.transpose(1, 2), lse[..., : query.shape[1]]  # The efficient kernel pads it.


def _cudnn(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    output: Tensor = torch.ops.aten._scaled_dot_product_cudnn_attention(*_heads_first(query, key, value), None, False)[
        0
    ]
    return output.transpose(1, 2)


def _cudnn_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    output, lse, *_ = torch.ops.aten._scaled_dot_product_cudnn_attention(*_heads_first(query, key, value), None, True)
    return output.transpose(1, 2), lse.flatten(2)


def _flash(flash_attn_func: Callable[..., Any]) -> Provider:
    def attend_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        # FA2 and FA3 compute the log-sum-exp in any case. Unasked, what they return depends on the build.
        returned = flash_attn_func(query, key, value, return_attn_probs=True)
        if not isinstance(returned, tuple):
            raise TypeError("This FlashAttention build returns no log-sum-exp. Install a newer one.")
        return returned[0], returned[1]

    return Provider(lambda query, key, value: attend_with_lse(query, key, value)[0], attend_with_lse)
