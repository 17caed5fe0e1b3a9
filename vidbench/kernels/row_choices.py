"""Tells Inductor which reductions to keep in registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._inductor.choices import InductorChoices
from torch._inductor.virtualized import V


@contextmanager
def keeping_rows(widths: set[int]) -> Iterator[None]:
    # Inductor's cache knows nothing of the handler, and would hand one kind of kernel to a run of the other.
    config: Any = torch.compiler.config
    with (
        V.set_choices_handler(RowChoices(widths)),
        config.patch(cache_key_tag=f"{config.cache_key_tag}vidbench-rows-in-registers"),
    ):
        yield


class RowChoices(InductorChoices):
    """Only for the model's rows. A reduction over tokens reads scattered values, and must keep its wide tiles."""

    def __init__(self, widths: set[int]) -> None:
        self._widths = widths

    def should_use_persistent_reduction(self, features: Any, cooperative_reduction: bool) -> bool:  # type: ignore[override]
        length = features.reduction_numel
        is_row = length.is_number and int(length) in self._widths and "OUTER" not in features.get_reduction_hint().name
        return is_row or InductorChoices.should_use_persistent_reduction(features, cooperative_reduction)
