"""Has Inductor keep a whole row in registers while it is normalised. By itself it loops over rows wider than 1,024."""

from typing import Any

import torch
from torch import nn
from torch._inductor.choices import InductorChoices
from torch._inductor.virtualized import V

from runner.worker.models.family import Pipeline, transformers_of

# Narrower rows are left to Inductor, and wider ones would spill.
_WIDTHS = range(1025, 8193)


def keep_rows_in_registers(pipeline: Pipeline) -> None:
    layers = [layer for transformer in transformers_of(pipeline) for layer in transformer.modules()]
    widths = {layer.in_features for layer in layers if isinstance(layer, nn.Linear)}
    V.set_choices_handler(RowChoices(widths.intersection(_WIDTHS)))
    # Inductor's cache knows nothing of the handler, and would hand one kind of kernel to a run of the other.
    torch.compiler.config.cache_key_tag += "vidbench-rows-in-registers"


class RowChoices(InductorChoices):
    """Only for the model's rows. A reduction over tokens reads scattered values, and must keep its wide tiles."""

    def __init__(self, widths: set[int]) -> None:
        self._widths = widths

    def should_use_persistent_reduction(self, features: Any, cooperative_reduction: bool) -> bool:  # type: ignore[override]
        length = features.reduction_numel
        is_row = length.is_number and int(length) in self._widths and "OUTER" not in features.get_reduction_hint().name
        return is_row or InductorChoices.should_use_persistent_reduction(features, cooperative_reduction)
