"""Counts the arithmetic of the transformer's calls: matrix products, convolutions and attention."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from vidbench.pipelines.parts import Pipeline, transformers_of


def _attention_flops(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return int(sdpa_flop_count(query, key, value))


# torch counts its CUDA attention kernels only.
_OTHER_ATTENTION = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    torch.ops.aten._scaled_dot_product_fused_attention_overrideable: _attention_flops,
}


@contextmanager
def counting_flops(pipeline: Pipeline) -> Iterator[list[int]]:
    """Gives a list that gains the count of each call."""
    counter = FlopCounterMode(display=False, custom_mapping=_OTHER_ATTENTION)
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
