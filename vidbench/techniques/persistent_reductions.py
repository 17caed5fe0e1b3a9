"""Has Inductor keep a whole row in registers while it is normalised. By itself it loops over rows wider than 1,024."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from vidbench.settings.declaring import COMPILE, Dependency, about
from vidbench.techniques.base import Stage, Technique, fast

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target


# Narrower rows are left to Inductor, and wider ones would spill.
_WIDTHS = range(1025, 8193)


class PersistentReductions(Technique):
    persistent_reductions: Annotated[
        bool, about(COMPILE, "Have compiled norms keep a row of up to 8,192 values in registers, and not loop over it.")
    ] = False

    stage = Stage.PROCESSORS
    dependencies = (Dependency("compile_mode", lambda mode: mode == "none", ("persistent_reductions",)),)
    tuning = (fast("compile", persistent_reductions=True),)

    def stand_ins(self) -> dict[str, Any]:
        return {"persistent_reductions": False}

    def apply(self, target: Target) -> None:
        from torch.nn import Linear

        from vidbench.kernels.row_choices import keeping_rows

        layers = [layer for transformer in target.transformers for layer in transformer.modules()]
        widths = {layer.in_features for layer in layers if isinstance(layer, Linear)}.intersection(_WIDTHS)
        target.calls.around_each(lambda _: keeping_rows(widths))
