"""Attention kernels behind one signature.

Queries, keys, values and outputs are [batch, tokens, heads, head size]. The log-sum-exp is [batch, heads, tokens],
in base e and float32.
"""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from vidbench.attention.choice import HUB_FA3, KERNEL_FUNCTIONS
from vidbench.attention.user_kernel import UserKernel
from vidbench.kernels.fp8 import quantize_centred, quantize_heads
from vidbench.settings.declaring import is_function

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
AttendWithLse = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

# FA3 takes other head sizes only in 16 bits.
_FP8_HEAD_MULTIPLE = 16


@dataclass(frozen=True)
class Provider:
    attend: Attend
    attend_with_lse: AttendWithLse
    # The keys and values may have fewer heads than the queries.
    takes_groups: bool = False


def load_provider(name: str, module: str | None) -> Provider:
    if is_function(name):
        own = UserKernel(name)
        return _as_operators("user", own.attend, own.attend_with_lse)
    if module is not None:
        loaded = load_kernel_module(module)
        kernel = getattr(loaded, KERNEL_FUNCTIONS[module])
        adapt = {"fa3_fp8": _flash_fp8, "fa4": _flash_4, "sage": _sage}.get(name, _flash)
        if name.startswith("fa3") and "return_attn_probs" not in inspect.signature(kernel).parameters:
            released = adapt(_released_fa3(loaded._flash_attn_forward))
            return _as_operators(name, released.attend, released.attend_with_lse)
        return adapt(kernel)
    if name in ("flex", "triton"):
        return _flex() if name == "flex" else _triton()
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
    inputs = _heads_first(query, key, value)
    output: Tensor = torch.ops.aten._scaled_dot_product_cudnn_attention(*inputs, None, False)[0]
    return output.transpose(1, 2)


def _cudnn_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    output, lse, *_ = torch.ops.aten._scaled_dot_product_cudnn_attention(*_heads_first(query, key, value), None, True)
    return output.transpose(1, 2), lse.flatten(2)


def _flex() -> Provider:
    # Uncompiled, FlexAttention writes out the whole matrix of scores.
    kernel: Callable[..., Any] = torch.compile(flex_attention, dynamic=False)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        output: Tensor = kernel(*_heads_first(query, key, value))
        return output.transpose(1, 2)

    def attend_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        output, extras = kernel(*_heads_first(query, key, value), return_aux=AuxRequest(lse=True))
        return output.transpose(1, 2), extras.lse

    return Provider(attend, attend_with_lse)


def _triton() -> Provider:
    from vidbench.kernels.attention import attend

    return _as_operators("triton", lambda query, key, value: attend(query, key, value)[0], attend)


def _flash(flash_attn_func: Callable[..., Any]) -> Provider:
    def attend_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        # FA2 and FA3 compute the log-sum-exp in any case. Unasked, what they return depends on the build.
        return _output_and_lse(flash_attn_func(query, key, value, return_attn_probs=True))

    return Provider(lambda query, key, value: attend_with_lse(query, key, value)[0], attend_with_lse, takes_groups=True)


def _released_fa3(forward: Callable[..., Any]) -> Callable[..., Any]:
    """FA3's tags up to 2.8 register no operator, and only their inner function always gives the log-sum-exp."""
    parameters = inspect.signature(forward).parameters.values()
    unused = {one.name: None for one in parameters if one.default is one.empty}

    def flash_attn_func(query: Tensor, key: Tensor, value: Tensor, return_attn_probs: bool, **descales: Tensor) -> Any:
        given = {"q": query, "k": key, "v": value, "softmax_scale": query.shape[-1] ** -0.5, "causal": False}
        return forward(**unused | given | descales)

    return flash_attn_func


def _flash_fp8(flash_attn_func: Callable[..., Any]) -> Provider:
    def attend_centred(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        if query.shape[3] % _FP8_HEAD_MULTIPLE:
            return *_output_and_lse(flash_attn_func(query, key, value, return_attn_probs=True)), 0.0
        query, q_descale = quantize_heads(query)
        (key, k_descale, key_mean), (value, v_descale, value_mean) = quantize_centred(key), quantize_centred(value)
        descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
        output, lse = _output_and_lse(flash_attn_func(query, key, value, return_attn_probs=True, **descales))
        return (output + value_mean).to(output.dtype), lse, key_mean

    def attend_with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        # Each rank of a ring has taken off another mean, so the scores must get theirs back.
        output, lse, mean = attend_centred(query, key, value)
        return output, lse + (query * mean).sum(3).transpose(1, 2) * query.shape[3] ** -0.5

    return Provider(lambda query, key, value: attend_centred(query, key, value)[0], attend_with_lse)


def _flash_4(flash_attn_func: Callable[..., Any]) -> Provider:
    return _as_operators(
        "fa4",
        lambda query, key, value: flash_attn_func(query, key, value)[0],
        lambda query, key, value: _output_and_lse(flash_attn_func(query, key, value, return_lse=True)),
    )


def _sage(sageattn: Callable[..., Any]) -> Provider:
    # Version 1 centres the keys in place.
    return _as_operators(
        "sage",
        lambda query, key, value: sageattn(query, key.clone(), value, tensor_layout="NHD"),
        lambda query, key, value: _output_and_lse(sageattn(query, key, value, tensor_layout="NHD", return_lse=True)),
    )


def _output_and_lse(returned: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(returned, tuple) or returned[1] is None:
        raise TypeError("This build of the attention kernel returns no log-sum-exp. Install a newer one.")
    return returned[0], returned[1]


def _as_operators(name: str, attend: Attend, attend_with_lse: AttendWithLse) -> Provider:
    """The compiler cannot trace these kernels, but it can call them as operators."""
    # Another pipeline's kernel may have the name already.
    name = next(one for one in (f"{name}_{number}" for number in count(1)) if not hasattr(torch.ops.vidbench, one))

    @torch.library.custom_op(f"vidbench::{name}", mutates_args=())
    def plain(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(query, key, value).contiguous()

    @torch.library.custom_op(f"vidbench::{name}_with_lse", mutates_args=())
    def with_lse(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        output, lse = attend_with_lse(query, key, value)
        return output.contiguous(), lse.float().contiguous()

    def shapes(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        batch, tokens, heads, _ = query.shape
        return query.new_empty(query.shape), query.new_empty(batch, heads, tokens, dtype=torch.float32)

    plain.register_fake(lambda query, key, value: shapes(query, key, value)[0])
    with_lse.register_fake(shapes)
    return Provider(plain, with_lse)
