"""The pipeline that is being changed, as the techniques see it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import TYPE_CHECKING

from vidbench.families import FAMILIES, KNOWN_FAMILIES
from vidbench.families.base import Family, KnownFamily
from vidbench.pipelines.calls import Calls
from vidbench.pipelines.parts import Pipeline, Transformer, transformers_of
from vidbench.settings.model import Model
from vidbench.settings.schema import Settings

if TYPE_CHECKING:
    import torch
    from torch import nn

    from vidbench.attention.layer import Attention
    from vidbench.attention.mesh import Mesh


class Stage(IntEnum):
    """The one order in which the techniques work together. Within a stage, the order makes no difference."""

    # These change what the modules compute.
    SWITCHES = auto()
    LAYERS = auto()
    WEIGHTS = auto()
    KERNELS = auto()
    PRECISION = auto()
    PLACEMENT = auto()
    PLUGIN = auto()
    # These change how the modules are called. Each wraps `forward` around the one before.
    PROCESSORS = auto()
    COMPILING = auto()
    CACHING = auto()
    GRAPHS = auto()
    INPUTS = auto()
    PASSES = auto()
    FORECASTS = auto()
    TURNS = auto()
    OFFLOAD = auto()


def _warn(message: str) -> None:
    warnings.warn(f"vidbench: {message}", stacklevel=2)


@dataclass
class Target:
    """`settings` have every `auto` decided. `techniques.enlist` gives it its steps, and `change` takes them."""

    pipeline: Pipeline
    settings: Settings
    model: Model
    device: torch.device
    kernel_module: str | None = None
    mesh: Mesh | None = None
    decodes: bool = True
    warn: Callable[[str], None] = _warn

    def __post_init__(self) -> None:
        self.token_mesh = self.mesh if self.settings.token_shares > 1 else None
        self.attention: Attention | None = None
        self.calls = Calls()
        self.has_techniques = False
        self.put_off: list[Callable[[nn.Module], None]] = []
        self._steps: dict[Stage, list[Callable[[], None]]] = {stage: [] for stage in Stage}

    @property
    def transformers(self) -> list[Transformer]:
        return transformers_of(self.pipeline)

    @property
    def blocks(self) -> list[nn.Module]:
        return [block for transformer in self.transformers for block in self.family.blocks(transformer)]

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.family]

    @property
    def known_family(self) -> KnownFamily:
        return KNOWN_FAMILIES[self.model.family]

    def at(self, stage: Stage, step: Callable[[], None]) -> None:
        """For a technique that also acts at a later stage than its own."""
        self._steps[stage].append(step)

    def change_blocks(self, step: Callable[[nn.Module], None]) -> None:
        """For a step that reads or replaces a block's weights.

        `shard_weights` takes all such steps on one block and shards it before the next, so that no rank holds them all.
        """
        if self.settings.shard_weights:
            self.put_off.append(step)
            return
        for block in self.blocks:
            step(block)

    def change(self, through: Stage | None = None) -> Pipeline:
        """Goes on from where it stopped. A plugin may put another pipeline in the first one's place."""
        for stage in [stage for stage in self._steps if through is None or stage <= through]:
            for step in self._steps.pop(stage):
                step()
        if self.has_techniques:
            self.calls.watch(self.pipeline)
        return self.pipeline
