"""What diffusers' step caches need from outside: one decision for all ranks, and MagCache's ratios."""

import math
from typing import Any

import torch
from torch import Tensor

from vidbench.attention.mesh import Group
from vidbench.pipelines.steps import Steps


def _summed(values: Tensor, group: Group | None) -> Tensor:
    """Every rank adds the same numbers in the same order, and so gets the same sum."""
    return group.gather(values[None], 0, [1] * group.size).sum(0) if group else values


def decide_first_block_together(first_block: Any, group: Group) -> None:
    """By the change in all of the video's tokens, as one rank would."""
    hook = first_block._diffusers_hook.get_hook("fbc_leader_block_hook")

    def has_changed(residual: Tensor) -> bool:
        if (before := hook.state_manager.get_state().head_block_residual) is None:
            return True
        sums = torch.stack([one.abs().sum(dtype=torch.float32) for one in (residual - before, before)])
        change, size = _summed(sums, group).tolist()
        return bool(change > hook.threshold * size)

    hook._should_compute_remaining_blocks = has_changed


def decide_sea_together(first_block: Any, group: Group, device: torch.device) -> None:
    """Each rank has all the latents that it looks at, but unlike cards may round otherwise. So the first decides."""
    state = first_block._diffusers_hook.get_hook("sea_cache_leader_block").shared_state
    resolve = state.resolve_gate

    def as_the_first_rank(*arguments: Any) -> bool:
        vote = torch.tensor([float(resolve(*arguments))], device=device)
        return bool(group.gather(vote, 0, [1] * group.size)[0])

    state.resolve_gate = as_the_first_rank


class MagCalibration:
    """The first video with each number of steps skips nothing, and measures how the blocks' residual grows.

    diffusers' own calibration only prints its ratios.
    """

    def __init__(self, config: Any, blocks: list[Any], steps: Steps, group: Group | None) -> None:
        self._config, self._steps, self._group = config, steps, group
        self._states = blocks[0]._diffusers_hook.get_hook("mag_cache_leader_block_hook").state_manager
        self._known: dict[int, list[float]] = {}
        blocks[0].register_forward_pre_hook(self._before_the_blocks)
        blocks[-1].register_forward_hook(self._after_the_blocks)

    def _before_the_blocks(self, *_: Any) -> None:
        total = max(self._steps.total, 1)
        self._config.num_inference_steps = total
        is_known = total in self._known and "ratios" not in self._steps.notes
        self._config.mag_ratios = self._known[total] if is_known else [math.inf] * total

    def _after_the_blocks(self, block: Any, args: Any, output: Any) -> None:
        """Only in a step's first pass, because the cache has one ratio for both."""
        steps = self._steps
        if not steps.total or steps.total in self._known:
            return
        if len(ratios := steps.notes.setdefault("ratios", [])) > steps.done:
            return
        video = output[0] if isinstance(output, tuple) else output
        norms = (video - self._states.get_state().head_block_input).float().norm(dim=-1)
        growth = norms / steps.notes.get("norms", norms).clamp(min=1e-8)
        total, count = _summed(torch.stack([growth.sum(), growth.new_tensor(growth.numel())]), self._group).tolist()
        steps.notes["norms"] = norms
        ratios.append(total / count)
        if len(ratios) == steps.total:
            self._known[steps.total] = ratios
