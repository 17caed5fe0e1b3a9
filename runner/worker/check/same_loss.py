"""A declared loss excuses only its own error. So stock is given that loss and nothing else, and is the reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from runner.preflight.plan import Plan
from runner.worker.check.limits import Limits
from vidbench.attention.sparse import Sparse, attend_sparsely
from vidbench.kernels.blocks import Blocks, into_blocks
from vidbench.pipelines.parts import Pipeline
from vidbench.pipelines.patching import patched
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.schema import DEFAULTS, TECHNIQUES
from vidbench.settings.step_plan import plan_steps
from vidbench.techniques import enlist, techniques_on
from vidbench.techniques.sparse_attention import SparseAttention

# Weights that are this close may be ranked either way by two right computations.
_CLOSE = 1e-4


def copies_precision(plan: Plan, limits: Limits) -> bool:
    """The wide limit of a lower precision could hide a fault in a user's code."""
    return plan.actual.has_own_code and limits.has_lower_precision


def steps_with_a_loss(plan: Plan, limits: Limits, steps: int) -> set[int]:
    if copies_precision(plan, limits):
        return set(range(steps))
    return sparse_steps(plan, steps)


def sparse_steps(plan: Plan, steps: int) -> set[int]:
    return {at for at, step in enumerate(plan_steps(plan.actual, steps)) if step.is_sparse}


def give_the_loss(stock: Pipeline, plan: Plan, limits: Limits, device: torch.device) -> Sparse | None:
    """In place. The models stay where they are."""
    actual, values = plan.actual, {name: DEFAULTS[name] for name in TECHNIQUES}
    if actual.sparse_attention:
        values |= SparseAttention(actual).values | {"attention_provider": "sdpa"}
    for technique in techniques_on(actual) if copies_precision(plan, limits) else ():
        if (loss := technique.loss(plan.model)) and loss.output:
            values |= technique.values
    module = plan.kernel_module if values["attention_provider"] == actual.attention_provider else None
    target = enlist(Target(stock, replace(actual, **values), plan.model, device, module))
    target.change(through=Stage.PRECISION)
    return target.attention.sparse if target.attention else None


@contextmanager
def swapping_close_blocks(sparse: Sparse) -> Iterator[None]:
    """Shows how far rounding can move a sparse step, by choosing the other block wherever the choice is close."""

    def attend(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
        assert sparse.layout is not None
        blocks = _Wavering(**vars(into_blocks(sparse.layout, key.shape[1], sparse.share, key.device)))
        return attend_sparsely(query, key, value, blocks, sparse.corrects, sparse.in_fp8)[0]

    with patched(sparse, "kernel", attend):
        yield


class _Wavering(Blocks):
    def settled(self, ranking: Tensor, weights: Tensor) -> Tensor:
        if self.kept < len(self):
            pair = ranking[..., self.kept - 1 : self.kept + 1]
            last_kept, first_dropped = weights.gather(2, pair).float().unbind(2)
            is_close = first_dropped >= last_kept * (1 - max(_CLOSE, torch.finfo(weights.dtype).eps))
            pair.copy_(torch.where(is_close[..., None], pair.flip(2), pair))
        return ranking
