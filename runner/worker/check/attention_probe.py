"""Attention by itself: the first attention module's output, on a sample of the video's rows.

Later layers blur an error in attention, and the residual stream dilutes it. Here it stands alone.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._pytree import tree_map_only

from runner.worker.attention.mesh import Mesh
from runner.worker.diagnosis.capture import ReplacedSdpa
from runner.worker.measure.first_step import Stop

_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class ExactAttention:
    """`values` are the float32 output at `rows`. `stock_error` is the stock module's own, in the run's precision."""

    rows: Tensor
    values: Tensor
    stock_error: float

    def error_of(self, output: Tensor) -> float:
        return _error(output[:, self.rows].float().cpu(), self.values)


@torch.no_grad()
def exact_attention(module: nn.Module, run: Callable[[], object]) -> ExactAttention | None:
    if (seen := _stop_after(module, run)) is None:
        return None
    arguments, stock = seen
    args, kwargs = tree_map_only(Tensor, lambda one: one.float() if one.is_floating_point() else one, arguments)
    with ReplacedSdpa(_attend_sampled_rows):
        exact = _video_part(copy.deepcopy(module).float()(*args, **kwargs))
    rows = exact[0, :, 0].isfinite().nonzero().flatten().cpu()
    values = exact[:, rows].cpu()
    return ExactAttention(rows, values, _error(stock[:, rows].float().cpu(), values))


@torch.no_grad()
def attention_output(module: nn.Module, run: Callable[[], object], mesh: Mesh | None) -> Tensor | None:
    """None if the module is no longer called, as when a plugin has replaced it."""
    if (seen := _stop_after(module, run)) is None:
        return None
    return mesh.gather(seen[1], 1) if mesh else seen[1]


def _stop_after(module: nn.Module, run: Callable[[], object]) -> tuple[Any, Tensor] | None:
    seen: list[tuple[Any, Tensor]] = []

    def keep(_: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        seen.append(((args, kwargs), _video_part(output)))
        raise Stop

    with module.register_forward_hook(keep, with_kwargs=True), suppress(Stop):
        run()
    return seen.pop() if seen else None


def _video_part(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _attend_sampled_rows(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """The other rows are NaN, which marks them wherever the module then moves them."""
    rows = slice(None, None, (query.shape[2] // _SAMPLED_ROWS) | 1)
    if mask is not None and mask.shape[2] > 1:
        mask = mask[:, :, rows]
    output = torch.full_like(query, torch.nan)
    output[:, :, rows] = scaled_dot_product_attention(query[:, :, rows], key, value, attn_mask=mask)
    return output


def _error(values: Tensor, exact: Tensor) -> float:
    """Relative to how the rows differ from each other: what they share comes out right whatever attention does."""
    spread = exact - exact.mean(1, keepdim=True) if exact.shape[1] > 1 else exact
    return float((values - exact).norm() / spread.norm())
