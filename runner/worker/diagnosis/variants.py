"""The ways of computing one captured attention call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from runner.events import MaskVariant
from runner.worker.diagnosis.capture import Captured
from vidbench.attention.choice import APPROXIMATE_KERNELS
from vidbench.attention.providers import Attend, Provider, sdpa

Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class Variant:
    """`batches` builds the arguments of `attend`, outside the timing. Samples of unequal length go one by one."""

    name: str
    attend: Callable[..., Tensor]
    batches: Callable[[], list[Batch]]
    trimmed: bool
    exact: bool


def variants(call: Captured, providers: dict[str, Provider]) -> Iterator[Variant]:
    """The first is exact, and the others are judged against it."""
    whole = (call.query, call.key, call.value)
    is_padded = not call.valid_keys.all()
    key_mask = call.valid_keys[:, None, None, :]

    def with_dense_masks() -> list[Batch]:
        return [(*one, key_mask.new_ones(len(one[0]), 1, one[0].shape[1], one[1].shape[1])) for one in _trimmed(call)]

    def dense() -> list[Batch]:
        return [(*whole, key_mask & valid_queries(call)[:, None, :, None])]

    yield Variant(MaskVariant.KEY_ONLY, sdpa, lambda: [(*whole, key_mask)], trimmed=False, exact=True)
    yield Variant(MaskVariant.DENSE, sdpa, dense, trimmed=False, exact=True)
    yield Variant(MaskVariant.NONE, sdpa, lambda: [whole], trimmed=False, exact=not is_padded)
    yield Variant(MaskVariant.DENSE_TRIMMED, sdpa, with_dense_masks, trimmed=True, exact=True)
    attends: dict[str, Attend] = {MaskVariant.NONE_TRIMMED: sdpa} | {
        name: one.attend for name, one in providers.items()
    }
    for name, attend in attends.items():
        yield Variant(name, attend, partial(_trimmed, call), trimmed=True, exact=name not in APPROXIMATE_KERNELS)


def valid_queries(call: Captured) -> Tensor:
    """In joint attention a padded token is a query too."""
    if call.query.shape[1] == call.key.shape[1]:
        return call.valid_keys
    return call.valid_keys.new_ones(call.query.shape[:2])


def _trimmed(call: Captured) -> list[Batch]:
    samples = [
        (query[rows], key[keys], value[keys])
        for query, key, value, rows, keys in zip(
            call.query, call.key, call.value, valid_queries(call), call.valid_keys, strict=True
        )
    ]
    if len({len(key) for _, key, _ in samples}) == 1:
        return [tuple(map(torch.stack, zip(*samples, strict=True)))]
    return [tuple(tensor[None] for tensor in sample) for sample in samples]
