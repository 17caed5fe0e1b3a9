"""Allows TF32 while the pipeline runs. The rest of the program keeps its own precision."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from vidbench.pipelines.parts import Pipeline
from vidbench.settings.declaring import COMPILE, about
from vidbench.techniques.base import Loss, Stage, Technique, fast

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model


class Tf32(Technique):
    tf32: Annotated[bool, about(COMPILE, "Allow TF32 in float32 matrix products. Off leaves torch's defaults.")] = False

    stage = Stage.SWITCHES
    tuning = (fast("less_work", tf32=True),)

    def loss(self, model: Model | None) -> Loss | None:
        return Loss("tf32", output=0.005, attention=0.01) if self.settings.dtype == "float32" else None

    def stand_ins(self) -> dict[str, Any]:
        return {"tf32": False}

    def apply(self, target: Target) -> None:
        target.calls.around_each(_allowing_tf32)


@contextmanager
def _allowing_tf32(_: Pipeline) -> Iterator[None]:
    import torch

    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
