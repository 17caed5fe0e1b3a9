"""Counts the arithmetic of the transformer's calls: matrix products, convolutions and attention."""

import inspect
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from vidbench.pipelines.parts import Pipeline, transformers_of


def _attention_flops(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


# torch counts only its CUDA kernels, and 2.11 refuses keys that have fewer heads than the queries.
_KERNELS = (
    "flash_attention_for_cpu",
    "fused_attention_overrideable",
    "flash_attention",
    "efficient_attention",
    "cudnn_attention",
)
_ATTENTION = {getattr(torch.ops.aten, f"_scaled_dot_product_{name}"): _attention_flops for name in _KERNELS}


def flop_counter() -> FlopCounterMode:
    return FlopCounterMode(display=False, custom_mapping=_ATTENTION)


@contextmanager
def counting_flops(pipeline: Pipeline, given: FlopCounterMode | None = None) -> Iterator[list[int]]:
    """Gives a list that gains the count of each call."""
    counter = given or flop_counter()
    counts: list[int] = []
    with ExitStack() as hooks, ExitStack() as in_call:

        def begin(*_: Any) -> None:
            in_call.enter_context(counter)

        def end(*_: Any) -> None:
            in_call.close()
            counts.append(counter.get_total_flops())

        for transformer in transformers_of(pipeline):
            if "flex_attention" in inspect.getsource(sys.modules[type(transformer).__module__]):
                continue  # It cannot run under the counter.
            hooks.enter_context(transformer.register_forward_pre_hook(begin))
            hooks.enter_context(transformer.register_forward_hook(end))
        yield counts
