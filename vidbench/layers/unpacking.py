"""GGUF layers in the forms that the techniques need, with the same values."""

from typing import Any

import torch
from torch import Tensor, nn


def is_packed(layer: Any) -> bool:
    return type(layer).__name__ == "GGUFLinear"


def unpack_linears(model: nn.Module) -> None:
    """Each takes the room of its compute precision from then on."""
    packed: dict[str, Any] = {name: layer for name, layer in model.named_modules() if is_packed(layer)}
    while packed:
        from diffusers.quantizers.gguf.utils import dequantize_gguf_tensor  # Late, because it brings gguf.

        name, layer = packed.popitem()
        weight, bias = dequantize_gguf_tensor(layer.weight).to(layer.compute_dtype), layer.bias
        plain = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
        plain.weight = nn.Parameter(weight.as_subclass(Tensor), requires_grad=False)
        if bias is not None:
            plain.bias = nn.Parameter(bias.detach().to(layer.compute_dtype), requires_grad=False)
        model.set_submodule(name, plain)


def make_traceable(model: nn.Module) -> None:
    for name, layer in list(model.named_modules()):
        if is_packed(layer):
            model.set_submodule(name, _TraceablePacked(layer))


class _TraceablePacked(nn.Linear):
    """diffusers keeps the bytes in a subclass of Tensor, which the compiler lets leak into the layer's output."""

    def __init__(self, layer: Any) -> None:
        from diffusers.quantizers.gguf.utils import GGML_QUANT_SIZES, dequantize_functions

        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        kind: Any = getattr(layer.weight, "quant_type", None)
        self.weight, self.bias = nn.Parameter(layer.weight.as_subclass(Tensor), requires_grad=False), layer.bias
        self._unpack: Any = dequantize_functions.get(kind)
        self._sizes: tuple[int, int] = GGML_QUANT_SIZES.get(kind, (1, 1))

    def forward(self, states: Tensor) -> Tensor:
        weight, (values, size_bytes) = self.weight.data, self._sizes
        if self._unpack is not None:
            weight = self._unpack(weight.view(torch.uint8).reshape(-1, size_bytes), values, size_bytes)
        bias = None if self.bias is None else self.bias.to(states.dtype)
        return nn.functional.linear(states, weight.reshape(self.out_features, -1).to(states.dtype), bias)


def merge_adapters(model: Any) -> None:
    if getattr(model, "peft_config", None):
        model.fuse_lora()
        model.unload_lora()
