"""Turns GGUF layers, and the LoRAs on them, into plain ones with the same values."""

from typing import Any

from torch import Tensor, nn


def is_packed(layer: Any) -> bool:
    return type(layer).__name__ == "GGUFLinear"


def unpack_linears(model: nn.Module) -> None:
    """Each takes the room of its compute precision from then on."""
    from diffusers.quantizers.gguf.utils import dequantize_gguf_tensor

    packed: dict[str, Any] = {name: layer for name, layer in model.named_modules() if is_packed(layer)}
    while packed:
        name, layer = packed.popitem()
        weight, bias = dequantize_gguf_tensor(layer.weight).to(layer.compute_dtype), layer.bias
        plain = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
        plain.weight = nn.Parameter(weight.as_subclass(Tensor), requires_grad=False)
        if bias is not None:
            plain.bias = nn.Parameter(bias.detach().to(layer.compute_dtype), requires_grad=False)
        model.set_submodule(name, plain)


def merge_adapters(model: Any) -> None:
    if getattr(model, "peft_config", None):
        model.fuse_lora()
        model.unload_lora()
