"""Drops the padding from a joint attention. The family's `set_attention` does it, where it reads the mask."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from vidbench.errors import Refusal
from vidbench.settings.declaring import ATTENTION, about
from vidbench.techniques.base import Stage, Technique, fast

if TYPE_CHECKING:
    from vidbench.settings.catalogue import Model


class TrimText(Technique):
    trim_text: Annotated[bool, about(ATTENTION, "Drop HunyuanVideo's text padding and its dense mask. Exact.")] = False

    stage = Stage.KERNELS
    needs_family = True
    skips_work = True
    tuning = (fast("less_work", trim_text=True),)

    def needs_own_processors(self, model: Model) -> bool:
        return True

    def refuse_model(self, model: Model) -> None:
        if not model.traits.pads_joint_attention:
            raise Refusal(f"{model.title} has no masked padding in its self-attention to trim. Use --trim_text false.")
