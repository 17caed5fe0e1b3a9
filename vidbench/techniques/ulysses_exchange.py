"""Makes the ranks wait less for Ulysses' exchange."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from vidbench.errors import Refusal
from vidbench.settings.declaring import PARALLEL, Dependency, about
from vidbench.techniques.base import Loss, Option, Purpose, Stage, Technique, idle

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model


class UlyssesExchange(Technique):
    ulysses_chunks: Annotated[
        int,
        about(
            PARALLEL, "Exchange the heads in this many parts, and attend to one while the next travels.", ge=1, le=16
        ),
    ] = 1
    ulysses_fp8: Annotated[bool, about(PARALLEL, "Exchange queries, keys and values in FP8, under `fa3_fp8`.")] = False

    stage = Stage.KERNELS
    dependencies = (Dependency("ulysses_degree", lambda ranks: ranks == 1, ("ulysses_chunks", "ulysses_fp8")),)
    tuning = (
        Option("overlap", Purpose.EXTRA, {"ulysses_chunks": 3}),
        Option("fp8_exchange", Purpose.EXTRA, {"ulysses_fp8": True}),
    )

    @property
    def is_on(self) -> bool:
        return bool(self.changed)

    def loss(self, model: Model | None) -> Loss | None:
        return Loss("ulysses_fp8", output=0.1, attention=0.3) if self.ulysses_fp8 else None

    def refuse_settings(self) -> None:
        if self.ulysses_fp8 and self.settings.attention_provider != "fa3_fp8":
            raise Refusal("ulysses_fp8 rounds as FP8 attention does anyway. Add --attention_provider fa3_fp8.")

    def notices(self, model: Model) -> Iterator[str]:
        if self.ulysses_chunks > 1 and 0 < (model.heads or 0) < 2 * self.settings.ulysses_degree:
            yield idle("ulysses_chunks", "Some rank has only one head")

    def apply(self, target: Target) -> None:
        from vidbench.attention.ulysses import Ulysses

        assert target.attention is not None
        target.attention.ulysses = Ulysses(self.ulysses_chunks, self.ulysses_fp8)
