"""Runs the blocks' linear layers in FP8, with a scale for each token and for each output channel.

torchao has the same recipe, but cannot take input that another kernel has quantised, and measures slower.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from vidbench.errors import Refusal
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.hardware import Gpu, Hardware
from vidbench.settings.model import Model
from vidbench.techniques.base import Loss, Option, Purpose, Technique

if TYPE_CHECKING:
    from torch import nn


_ALIGNMENT = 16
# These see one row a sample or give a few values, so they have no time to save, and their error reaches every token.
_SPARED = re.compile("norm|adaln|modulation|time_emb|gate_logits|lora_[AB]")


class Quantize(Technique):
    fields = ("quantize",)
    stage = Stage.WEIGHTS
    reads_weights = True
    tuning = (Option("fp8", Purpose.QUANTISES, {"quantize": "fp8"}, rank=1),)

    def loss(self, model: Model | None) -> Loss:
        return Loss("quantize", output=0.3, attention=0.3, in_8_bits=True)

    def refuse_settings(self) -> None:
        if self.settings.layerwise_casting:
            raise Refusal("quantize = fp8 stores the weights in FP8 already. Use --layerwise_casting false.")

    def refuse_hardware(self, gpus: tuple[Gpu, ...], hardware: Hardware) -> None:
        if unfit := [gpu.name for gpu in gpus if gpu.capability is None or gpu.capability < (8, 9)]:
            raise Refusal(
                f"quantize = fp8 needs an Ada or newer GPU, not {unfit[0]}. --layerwise_casting saves memory too."
            )
        is_old = Version(hardware.versions.get("torch") or "2.12").release < (2, 12)
        if is_old and self.settings.records_graphs and any(gpu.capability == (8, 9) for gpu in gpus):
            raise Refusal(
                "Before 2.12, torch's FP8 product on Ada ignores the current stream, so a CUDA graph would miss it. "
                "Upgrade torch, or use --cudagraph false with --compile_mode default."
            )
        if gpus and (dtype := self.settings.dtype) != "bfloat16":
            raise Refusal(f"FP8 products that are scaled by row give bfloat16, not {dtype}. Use --dtype bfloat16.")

    def prepare(self, target: Target) -> None:
        if not quantisable_layers(target):
            raise Refusal(
                f"FP8 products need sides that divide by {_ALIGNMENT}, and no layer of these blocks has them."
            )

    def apply(self, target: Target) -> None:
        from vidbench.layers.fp8_linear import Fp8Linear

        def quantize(block: nn.Module) -> None:
            for name in _quantisable_names(block, target.settings.dtype):
                layer: Any = block.get_submodule(name)
                resting_on = layer.weight.device
                block.set_submodule(name, Fp8Linear(layer.to(target.device)).to(resting_on))

        target.change_blocks(quantize)


def quantisable_layers(target: Target) -> list[tuple[nn.Module, str]]:
    return [(block, name) for block in target.blocks for name in _quantisable_names(block, target.settings.dtype)]


def _quantisable_names(block: nn.Module, dtype: str) -> list[str]:
    """By name, so that each is freed as soon as it has been replaced."""
    import torch

    from vidbench.layers.unpacking import is_packed

    return [
        name
        for name, layer in block.named_modules()
        if is_packed(layer) or (type(layer) is torch.nn.Linear and layer.weight.dtype == getattr(torch, dtype))
        if not _SPARED.search(name) and not any(side % _ALIGNMENT for side in _sides(layer))
    ]


def _sides(layer: Any) -> tuple[int, int]:
    return layer.in_features, layer.out_features
