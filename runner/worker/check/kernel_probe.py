"""The attention kernel by itself, on the inputs that it really gets. For a model whose modules are not known."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runner.worker.check.attention_probe import SAMPLED_ROWS, error_against_spread
from runner.worker.check.findings import Finding
from runner.worker.check.limits import ROUNDING_MARGIN
from vidbench.attention.layer import Attention
from vidbench.attention.providers import sdpa
from vidbench.pipelines.patching import patched

# Beside the first call of each shape. A prime, so that it comes round to every kind of call in a block.
_JUDGED_EVERY = 29


@torch.no_grad()
def probe_kernel(attention: Attention, run: Callable[[], object], limit: float) -> list[Finding]:
    findings: list[Finding] = []
    shapes: list[tuple[torch.Size, torch.Size]] = []

    def judged(kernel: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor) -> Any:
        returned = kernel(query, key, value)
        is_new = (query.shape, key.shape) not in shapes
        shapes.append((query.shape, key.shape))
        if (is_new or not len(shapes) % _JUDGED_EVERY) and key.shape[1] > 1:
            output = returned if isinstance(returned, Tensor) else returned[0]
            findings.append(_judge(query, key, value, output, limit, f"in call {len(shapes)} of the kernel"))
        return returned

    own = attention.provider
    watched = replace(own, attend=partial(judged, own.attend), attend_with_lse=partial(judged, own.attend_with_lse))
    with patched(attention, "provider", watched):
        run()
    return findings


def _judge(query: Tensor, key: Tensor, value: Tensor, output: Tensor, limit: float, where: str) -> Finding:
    """Against float32, on a sample of the first video's rows."""
    rows = slice(None, None, (query.shape[1] // SAMPLED_ROWS) | 1)
    group = query.shape[2] // key.shape[2]
    inputs = query[:1, rows], key[:1].repeat_interleave(group, 2), value[:1].repeat_interleave(group, 2)
    exact = sdpa(*(one.float() for one in inputs)).flatten(2)
    noise, error = (error_against_spread(one.flatten(2), exact) for one in (sdpa(*inputs), output[:1, rows]))
    return Finding("attention", error, max(limit, ROUNDING_MARGIN * noise), where, noise)
