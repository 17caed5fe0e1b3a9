"""torch.compile, for the repeated blocks or the whole transformer."""

from typing import Any

import torch
from torch._inductor import list_mode_options
from torch.utils._pytree import tree_map_only

from runner.settings.schema import GRAPHING_MODES, Settings
from runner.worker.models.family import Family, Transformer

_TUNING_FLAGS = {
    "coordinate_descent_tuning": True,
    "coordinate_descent_check_all_directions": True,
    "aggressive_fusion": True,
    "shape_padding": True,
    "conv_1x1_as_mm": True,
    "triton.enable_persistent_tma_matmul": True,
    "epilogue_fusion": False,
    "reorder_for_compute_comm_overlap": True,
}


def compile_transformer(transformer: Transformer, family: Family, settings: Settings) -> None:
    options: dict[str, Any] = dict(list_mode_options(settings.compile_mode))
    if settings.inductor_flags:
        options |= _TUNING_FLAGS
    modules = family.blocks(transformer) if settings.compile_scope == "blocks" else [transformer]
    if settings.share_first_attention and settings.compile_scope == "blocks":
        _give_own_frame(modules[0])
    # Compiling `forward`, and not the module, leaves hooks outside: the first block's would need a graph of its own.
    for module in modules:
        module.forward = torch.compile(
            module.forward, options=options, fullgraph=settings.compile_fullgraph, dynamic=settings.compile_dynamic
        )
    if settings.compile_mode in GRAPHING_MODES:
        _protect_output(transformer)


def _give_own_frame(block: Any) -> None:
    """This block needs a graph of its own, which under the others' name would count as a recompile."""
    forward = block.forward

    def first_block(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    block.forward = first_block


def _protect_output(transformer: Transformer) -> None:
    """Inductor's graphs reuse their buffers, so the second guidance pass would overwrite the first one's output."""
    forward = transformer.forward

    def forward_and_copy(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return tree_map_only(torch.Tensor, torch.clone, forward(*args, **kwargs))

    transformer.forward = forward_and_copy
