"""torch.compile, for the repeated blocks or the whole transformer."""

from collections.abc import Callable
from typing import Any

from vidbench.errors import Refusal
from vidbench.pipelines.patching import wrap
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.declaring import Dependency
from vidbench.settings.hardware import Gpu, Hardware
from vidbench.settings.model import Model
from vidbench.settings.schema import GRAPHING_MODES
from vidbench.techniques.base import Option, Purpose, Technique, fast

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


class Compile(Technique):
    fields = (
        "compile_mode",
        "compile_scope",
        "compile_fullgraph",
        "compile_dynamic",
        "compile_cache",
        "inductor_flags",
    )
    stage = Stage.COMPILING
    dependencies = (
        Dependency(
            "compile_mode",
            lambda mode: mode == "none",
            ("compile_scope", "compile_fullgraph", "compile_dynamic", "compile_cache", "inductor_flags"),
        ),
    )
    tuning = (
        fast("compile", compile_mode="default", compile_fullgraph=True),
        Option("inductor_flags", Purpose.EXTRA, {"inductor_flags": True}, rank=2),
        Option("autotune", Purpose.AUTOTUNES, {"compile_mode": "max-autotune-no-cudagraphs"}),
    )

    def stand_ins(self) -> dict[str, Any]:
        return {"compile_mode": GRAPHING_MODES.get(self.settings.compile_mode, self.settings.compile_mode)}

    def least_warmup_steps(self, model: Model) -> int:
        return 2 if model.traits.first_step_differs else 1

    def refuse_model(self, model: Model) -> None:
        if model.traits.branches_on_values and self.settings.compile_scope == "model":
            raise Refusal(
                f"{model.title} branches on tensor values, so its whole forward pass cannot be compiled. "
                "Use --compile_scope blocks."
            )
        if model.traits.branches_on_values and self.settings.compile_mode in GRAPHING_MODES:
            raise Refusal(
                f"{model.title} cannot run under CUDA graphs, which compile_mode {self.settings.compile_mode} records. "
                f"Use --compile_mode {GRAPHING_MODES[self.settings.compile_mode]}."
            )

    def refuse_hardware(self, gpus: tuple[Gpu, ...], hardware: Hardware) -> None:
        if not gpus and not hardware.has_cpp_compiler:
            raise Refusal("Compiling for the CPU needs a C++ compiler. Install g++, or use --compile_mode none.")

    def apply(self, target: Target) -> None:
        import torch
        from torch._inductor import list_mode_options

        from vidbench.layers.unpacking import make_traceable

        options: dict[str, Any] = dict(list_mode_options(self.settings.compile_mode))
        if self.settings.inductor_flags:
            options |= _TUNING_FLAGS
        if self.settings.ulysses_chunks > 1:
            options["reorder_for_peak_memory"] = False  # It would send each chunk only when it is needed.
        if self.settings.profile:
            # The kernels must stay between the marks of their parts.
            options |= {"reorder_for_peak_memory": False, "reorder_for_locality": False}
        for transformer in target.transformers:
            modules = target.family.blocks(transformer) if self.settings.compile_scope == "blocks" else [transformer]
            make_traceable(transformer)
            target.family.prepare_for_compiling(transformer)
            if self.settings.share_first_attention and self.settings.compile_scope == "blocks":
                _give_own_frame(modules[0])
            # Compiling `forward`, and not the module, leaves hooks outside. The first block's would need a graph.
            for module in modules:
                module.forward = torch.compile(
                    module.forward,
                    options=options,
                    fullgraph=self.settings.compile_fullgraph,
                    dynamic=self.settings.compile_dynamic,
                )
            if self.settings.compile_mode in GRAPHING_MODES:
                wrap(transformer, _with_output_copied)


def _give_own_frame(block: Any) -> None:
    """This block needs a graph of its own, which under the others' name would count as a recompile."""
    forward = block.forward

    def first_block(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    block.forward = first_block


def _with_output_copied(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Inductor's graphs reuse their buffers, so the second guidance pass would overwrite the first one's output."""
    import torch
    from torch.utils._pytree import tree_map_only

    torch.compiler.cudagraph_mark_step_begin()
    return tree_map_only(torch.Tensor, torch.clone, forward(*args, **kwargs))
