"""Has Inductor keep a whole row in registers while it is normalised. By itself it loops over rows wider than 1,024."""

from typing import Any

import torch
from torch._inductor.choices import InductorChoices
from torch._inductor.virtualized import V

# Narrower rows are left to Inductor, and wider ones would spill.
_WIDTHS = range(1025, 8193)


def keep_rows_in_registers() -> None:
    V.set_choices_handler(_Choices())
    # Inductor's cache knows nothing of the handler, and would hand one kind of kernel to a run of the other.
    torch.compiler.config.cache_key_tag += "vidbench-persistent-reductions"


class _Choices(InductorChoices):
    @staticmethod
    def should_use_persistent_reduction(features: Any, cooperative_reduction: bool) -> bool:
        width = features.reduction_numel
        fits = width.is_number and int(width) in _WIDTHS
        return fits or InductorChoices.should_use_persistent_reduction(features, cooperative_reduction)
