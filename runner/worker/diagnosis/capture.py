"""Catches the attention calls of the first block, and stops the model there."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from runner.events import Stream
from runner.worker.measure.first_step import first_step
from runner.worker.workload import Stop, Workload
from vidbench.pipelines.parts import Pipeline, transformers_of


@dataclass(frozen=True)
class Captured:
    """The tensors are [batch, tokens, heads, head size]. `valid_keys` is [batch, keys]."""

    query: Tensor
    key: Tensor
    value: Tensor
    valid_keys: Tensor
    mask_shape: tuple[int, ...] | None
    mask_bytes: int | None


class ReplacedSdpa(TorchFunctionMode):
    """Sends every call of SDPA to `replacement`, with its query, key, value and mask."""

    def __init__(self, replacement: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]) -> None:
        super().__init__()
        self._replacement = replacement

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        given = dict(zip(("query", "key", "value", "attn_mask"), args, strict=False)) | (kwargs or {})
        return self._replacement(given["query"], given["key"], given["value"], given.get("attn_mask"))


def capture_first_block(pipeline: Pipeline, workload: Workload) -> tuple[list[Captured], list[Stream]]:
    captured: list[Captured] = []

    def keep(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        size = (None, None) if mask is None else (tuple(mask.shape), mask.nbytes)
        group = query.shape[1] // key.shape[1]
        tensors = [
            one.transpose(1, 2)
            for one in (query, *(one.repeat_interleave(group, 1) if group > 1 else one for one in (key, value)))
        ]
        captured.append(Captured(tensors[0], tensors[1], tensors[2], _valid_keys(key, mask), *size))
        return query.new_zeros(*query.shape[:-1], value.shape[-1])

    def stop(*_: Any) -> NoReturn:
        raise Stop

    block = workload.family.blocks(transformers_of(pipeline)[0])[0]
    with ExitStack() as stack:

        def begin(*_: Any) -> None:
            stack.enter_context(ReplacedSdpa(keep))

        stack.enter_context(block.register_forward_pre_hook(begin))
        stack.enter_context(block.register_forward_hook(stop))
        call = first_step(pipeline, workload)[0]
    if not captured:
        raise RuntimeError("The first block of this model does not call scaled_dot_product_attention.")
    return captured, workload.family.streams(call.kwargs)


def _valid_keys(key: Tensor, mask: Tensor | None) -> Tensor:
    """The keys that some query may see. A mask that is not boolean is added to the scores."""
    batch, _, keys, _ = key.shape
    if mask is None:
        return key.new_ones(batch, keys, dtype=torch.bool)
    allowed = mask if mask.dtype == torch.bool else mask > -1000
    return allowed[(None,) * (4 - mask.ndim)].any(2).any(1).expand(batch, keys)
