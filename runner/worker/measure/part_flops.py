"""Stock's arithmetic in each part of a step, and in each stage of a decode."""

from collections import Counter
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from runner.worker.check.room import Room
from runner.worker.measure.first_step import first_step
from runner.worker.measure.flops import counting_flops, flop_counter
from runner.worker.measure.marking import Parts, around, parts_of_blocks, stages_of
from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline


def _counting(parts: Parts, counter: FlopCounterMode, counts: Counter[str]) -> ExitStack:
    return around(
        parts,
        lambda name: counts.subtract({name: counter.get_total_flops()}),
        lambda name: counts.update({name: counter.get_total_flops()}),
    )


def flops_of_a_step(stock: Pipeline, workload: Workload, device: torch.device) -> dict[str, int]:
    counter, counts = flop_counter(), Counter[str]()
    with suppress(torch.OutOfMemoryError), Room(stock, device) as room, counting_flops(stock, counter):

        def count() -> None:
            counts.clear()
            first_step(stock, workload)

        with _counting(parts_of_blocks(stock, workload.family), counter, counts):
            room.attempt(count)
        return dict(counts)
    return {}


@torch.no_grad()
def flops_of_a_decode(vae: Any, arguments: tuple[Any, Any]) -> dict[str, int]:
    """From a stock copy without weights. Empty for a decoder that needs the values."""
    counter, counts = flop_counter(), Counter[str]()
    args, kwargs = tree_map_only(Tensor, lambda one: torch.empty(one.shape, device="meta"), arguments)
    with suppress(RuntimeError, NotImplementedError), torch.device("meta"):
        copy = type(vae).from_config(vae.config)
        with _counting(stages_of(getattr(copy, "decoder", None)), counter, counts), counter:
            copy.decode(*args, **kwargs)
        return dict(counts)
    return {}
