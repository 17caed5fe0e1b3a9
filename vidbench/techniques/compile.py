"""torch.compile, for the repeated blocks or the whole transformer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from vidbench.errors import Refusal
from vidbench.pipelines.parts import Transformer
from vidbench.settings.declaring import COMPILE, Dependency, Role, about
from vidbench.techniques.base import Option, Purpose, Stage, Technique, fast

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.catalogue import Model
    from vidbench.settings.hardware import Gpu, Hardware

# The compile modes in which Inductor records CUDA graphs of its own, and the same modes without them.
GRAPHING_MODES = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}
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
    compile_mode: Annotated[
        Literal["none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"],
        about(COMPILE, "Mode of `torch.compile`."),
    ] = "none"
    compile_scope: Annotated[
        Literal["blocks", "model"], about(COMPILE, "Compile the repeated blocks, or the whole transformer.")
    ] = "blocks"
    compile_fullgraph: Annotated[bool, about(COMPILE, "Fail on a graph break.")] = False
    compile_dynamic: Annotated[bool, about(COMPILE, "Compile for symbolic shapes, not one graph a shape.")] = False
    compile_cache: Annotated[
        Literal["warm", "cold"],
        about(COMPILE, "`cold` compiles in an empty cache; `warm` uses torch's usual one.", role=Role.MEASUREMENT),
    ] = "warm"
    inductor_flags: Annotated[bool, about(COMPILE, "Turn on a set of Inductor tuning options.")] = False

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
        return {"compile_mode": GRAPHING_MODES.get(self.compile_mode, self.compile_mode)}

    def refuse_model(self, model: Model) -> None:
        if model.traits.branches_on_values and self.compile_scope == "model":
            raise Refusal(
                f"{model.title} branches on tensor values, so its whole forward pass cannot be compiled. "
                "Use --compile_scope blocks."
            )
        if model.traits.branches_on_values and self.compile_mode in GRAPHING_MODES:
            raise Refusal(
                f"{model.title} cannot run under CUDA graphs, which compile_mode {self.compile_mode} records. "
                f"Use --compile_mode {GRAPHING_MODES[self.compile_mode]}."
            )

    def refuse_hardware(self, gpus: tuple[Gpu, ...], hardware: Hardware) -> None:
        if not gpus and not hardware.has_cpp_compiler:
            raise Refusal("Compiling for the CPU needs a C++ compiler. Install g++, or use --compile_mode none.")

    def apply(self, target: Target) -> None:
        import torch
        from torch._inductor import list_mode_options

        from vidbench.layers.unpacking import make_traceable

        options: dict[str, Any] = dict(list_mode_options(self.compile_mode))
        if self.inductor_flags:
            options |= _TUNING_FLAGS
        if self.settings.ulysses_chunks > 1:
            options["reorder_for_peak_memory"] = False  # It would send each chunk only when it is needed.
        if self.settings.profile:
            # The kernels must stay between the marks of their parts.
            options |= {"reorder_for_peak_memory": False, "reorder_for_locality": False}
        for transformer in target.transformers:
            modules = target.family.blocks(transformer) if self.compile_scope == "blocks" else [transformer]
            make_traceable(transformer)
            target.family.prepare_for_compiling(transformer)
            if self.settings.share_first_attention and self.compile_scope == "blocks":
                _give_own_frame(modules[0])
            # Compiling `forward`, and not the module, leaves hooks outside. The first block's would need a graph.
            for module in modules:
                module.forward = torch.compile(
                    module.forward, options=options, fullgraph=self.compile_fullgraph, dynamic=self.compile_dynamic
                )
            if self.compile_mode in GRAPHING_MODES:
                _protect_output(transformer)


def _give_own_frame(block: Any) -> None:
    """This block needs a graph of its own, which under the others' name would count as a recompile."""
    forward = block.forward

    def first_block(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    block.forward = first_block


def _protect_output(transformer: Transformer) -> None:
    """Inductor's graphs reuse their buffers, so the second guidance pass would overwrite the first one's output."""
    import torch
    from torch.utils._pytree import tree_map_only

    forward = transformer.forward

    def forward_and_copy(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return tree_map_only(torch.Tensor, torch.clone, forward(*args, **kwargs))

    transformer.forward = forward_and_copy
