"""Shortens the text that cross-attention reads, without changing what it computes.

Masked padding is dropped. Wan has no mask, and does attend to its padding. But those rows are all equal, and n equal
keys act like one whose score is raised by log n.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from runner.worker.models.family import KnownFamily, Transformer

# Kernels take keys this many at a time anyway. Most prompts, the check's too, then share one compiled graph.
_LENGTH_MULTIPLE = 128
_WEIGHTED_ROWS = 2

Arguments = dict[str, Any]


class ContextTrimmer:
    """Made before compilation, which must see the processors. `wrap` comes after it, because it reads the device."""

    def __init__(self, transformer: Transformer, family: KnownFamily, masked: bool) -> None:
        self._transformer = transformer
        self._shorten: Callable[[Arguments], Arguments] = _drop_masked_rows if masked else self._merge_equal_rows
        self.key_bias: Tensor | None = None
        if not masked:
            for block in family.blocks(transformer):
                attention: Any = block.get_submodule("attn2")
                attention.processor = _WithKeyBias(attention.processor, self)

    def wrap(self) -> None:
        forward = self._transformer.forward
        self._transformer.forward = lambda **arguments: forward(**arguments | self._shorten(arguments))

    def _merge_equal_rows(self, arguments: Arguments) -> Arguments:
        text = arguments["encoder_hidden_states"]
        kept = _rows_to_keep((text != text[:, -1:]).any(2), spare=_WEIGHTED_ROWS)
        self.key_bias = _key_bias(kept, text.shape[1] - kept, text.dtype, text.device)
        return {"encoder_hidden_states": text[:, :kept].contiguous()}


class _WithKeyBias:
    def __init__(self, processor: Any, trimmer: ContextTrimmer) -> None:
        self.processor, self.trimmer = processor, trimmer

    def __call__(self, attn: Any, states: Tensor, context: Tensor, mask: None, *args: Any, **kwargs: Any) -> Tensor:
        output: Tensor = self.processor(attn, states, context, self.trimmer.key_bias, *args, **kwargs)
        return output


def _drop_masked_rows(arguments: Arguments) -> Arguments:
    kept = _rows_to_keep(arguments["encoder_attention_mask"].bool(), spare=0)
    names = ("encoder_hidden_states", "encoder_attention_mask")
    return {name: arguments[name][:, :kept].contiguous() for name in names}


def _rows_to_keep(needed: Tensor, spare: int) -> int:
    """`needed` is [batch, rows]."""
    rows = needed.shape[1]
    last_needed = int((needed * torch.arange(1, rows + 1, device=needed.device)).max())
    return min(math.ceil((last_needed + spare) / _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE, rows) or rows


@cache  # A CUDA graph keeps the address.
def _key_bias(kept: int, dropped: int, dtype: torch.dtype, device: torch.device) -> Tensor | None:
    """In bfloat16, log n alone can miss n by 1.6%. So one row takes a round value, and a second the small rest."""
    if not dropped:
        return None
    weight = dropped + _WEIGHTED_ROWS
    bias = torch.zeros(1, 1, 1, kept)
    bias[..., -1] = coarse = math.floor(16 * math.log(weight - 1)) / 16
    bias[..., -2] = math.log(weight - math.exp(coarse))
    return bias.to(device, dtype)
