"""Leaves a mark in a trace wherever a part of the model begins or ends, also inside compiled code."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.profiler import record_function

from runner.worker.measure.trace import MARK, OUTSIDE
from vidbench.families.base import Family
from vidbench.pipelines.parts import Pipeline, transformers_of

# By diffusers' names for a block's children. What is left of a block is its norms, modulation and residuals.
_PARTS = {
    "cross-attention": r"(audio_)?attn2|\w+_to_\w+_attn|cross_att\w+",
    "self-attention": r"(audio_)?attn1?|self_att\w+|attention",
    "feed-forward": r"(audio_)?ff(n|_\w+)?|feed_forward|mlp\w*|(proj|act)_mlp|proj_out",
}

Parts = dict[nn.Module, str]


def parts_of_blocks(pipeline: Pipeline, family: Family) -> Parts:
    children = [
        one for model in transformers_of(pipeline) for block in family.blocks(model) for one in block.named_children()
    ]
    return {child: part for name, child in children for part, names in _PARTS.items() if re.fullmatch(names, name)}


def stages_of(decoder: Any) -> Parts:
    stages = {decoder.mid_block: "middle"} if isinstance(getattr(decoder, "mid_block", None), nn.Module) else {}
    return stages | {block: f"stage {place}" for place, block in enumerate(getattr(decoder, "up_blocks", ()), 1)}


def around(parts: Parts, enter: Callable[[str], object], leave: Callable[[str], object]) -> ExitStack:
    """Outside any hooks that a plugin has put there."""

    def entering(name: str) -> Callable[..., None]:
        def hook(*_: Any) -> None:
            enter(name)

        return hook

    def leaving(name: str) -> Callable[..., None]:
        def hook(*_: Any) -> None:
            leave(name)

        return hook

    hooks = ExitStack()
    for module, name in parts.items():
        hooks.enter_context(module.register_forward_pre_hook(entering(name), prepend=True))
        hooks.enter_context(module.register_forward_hook(leaving(name)))
    return hooks


def leave_mark(name: str) -> None:
    with record_function(MARK + name):
        pass


# It claims to change a tensor that nothing else uses. So the compiler keeps it in its place, and fuses across it.
@torch.library.custom_op("vidbench::mark", mutates_args=["anchor"])
def _mark(anchor: Tensor, name: str) -> None:
    leave_mark(name)


def mark_blocks(pipeline: Pipeline, family: Family, device: torch.device) -> None:
    """For good, and before the blocks are compiled."""
    anchor = torch.zeros(1, device=device)
    blocks = {block: "norms" for model in transformers_of(pipeline) for block in family.blocks(model)}
    around(blocks, lambda name: _mark(anchor, name), lambda _: _mark(anchor, OUTSIDE))
    around(parts_of_blocks(pipeline, family), lambda name: _mark(anchor, name), lambda _: _mark(anchor, "norms"))
