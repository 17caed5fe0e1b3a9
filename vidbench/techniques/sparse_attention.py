"""Decides where self-attention is sparse. `vidbench.attention.sparse` computes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from vidbench.errors import Refusal
from vidbench.pipelines.parts import Transformer
from vidbench.pipelines.patching import patched, wrap
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.declaring import Dependency
from vidbench.settings.model import Model
from vidbench.settings.schema import GRAPHING_MODES
from vidbench.settings.step_plan import plan_steps, step_now
from vidbench.techniques.base import Loss, Option, Purpose, Technique

if TYPE_CHECKING:
    from vidbench.attention.sparse import Sparse


class SparseAttention(Technique):
    fields = ("sparse_attention", "sparse_dense_steps", "sparse_dense_layers", "sparse_correction")
    stage = Stage.KERNELS
    needs_family = True
    skips_work = True
    dependencies = (
        Dependency(
            "sparse_attention",
            lambda share: not share,
            ("sparse_dense_steps", "sparse_dense_layers", "sparse_correction"),
        ),
    )
    tuning = (
        Option(
            "sparse",
            Purpose.CACHE,
            {"sparse_attention": 0.25},
            rank=5,
            milder=({"sparse_attention": 0.5},),
            bolder=({"sparse_attention": 0.125},),
        ),
    )

    def loss(self, model: Model | None) -> Loss:
        return Loss("sparse_attention", skips_steps=True)

    def least_warmup_steps(self, model: Model) -> int:
        """Each kind of step has graphs and kernels of its own."""
        most = max(self.settings.num_inference_steps, 1)
        return next((steps for steps in range(1, most) if self._has_a_sparse_step(steps)), most)

    def _has_a_sparse_step(self, steps: int) -> bool:
        return any(step.is_sparse and step.is_computed for step in plan_steps(self.settings, steps))

    def needs_own_processors(self, model: Model) -> bool:
        return True

    def refuse_settings(self) -> None:
        if self.settings.ring_degree > 1:
            raise Refusal("sparse_attention chooses among all keys, which no rank of a ring has. Use ulysses_degree.")
        if (mode := self.settings.compile_mode) in GRAPHING_MODES:
            raise Refusal(
                f"sparse_attention keeps its order of tokens between calls, which the graphs of {mode} do not allow. "
                f"Use --compile_mode {GRAPHING_MODES[mode]} --cudagraph."
            )
        if self.settings.scope == "forward" and self.settings.sparse_dense_steps:
            raise Refusal("scope = forward repeats the first step, which would be dense. Add --sparse_dense_steps 0.")

    def refuse_workload(self, model: Model) -> None:
        if not self._has_a_sparse_step(model.steps_made(self.settings.num_inference_steps)):
            raise Refusal("No step would be sparse. Use more steps, or --sparse_dense_steps 0.")

    def notices(self, model: Model) -> Iterator[str]:
        if self.settings.weights == "random":
            yield "With random weights, sparse_attention's speed is real and its quality is unknown."

    def prepare(self, target: Target) -> None:
        layers = min(len(target.family.blocks(transformer)) for transformer in target.transformers)
        if self.settings.sparse_dense_layers >= layers:
            raise Refusal(f"This model has {layers} layers, so sparse_dense_layers would leave none of them sparse.")

    def apply(self, target: Target) -> None:
        from vidbench.attention.sparse import Sparse

        assert target.attention is not None
        sparse = Sparse(
            self.settings.sparse_attention,
            self.settings.sparse_correction,
            self.settings.attention_provider == "fa3_fp8",
        )
        target.attention.sparse = sparse
        for transformer in target.transformers:
            for block in target.family.blocks(transformer)[: self.settings.sparse_dense_layers]:
                _keep_dense(block, sparse)
            switch = partial(wrap, transformer, partial(_switched_by_step, transformer, target, sparse))
            # The output check tries attention before the later stages.
            switch()
            target.at(Stage.INPUTS, switch)


def _switched_by_step(
    transformer: Transformer,
    target: Target,
    sparse: Sparse,
    forward: Callable[..., Any],
    /,
    *args: Any,
    **arguments: Any,
) -> Any:
    """Only the outermost wrapper decides, since the inner one may be compiled or captured."""
    import torch

    calls = target.calls
    if torch.compiler.is_compiling() or calls.facts.sparsity_is_decided or args or (call := calls.current) is None:
        return forward(*args, **arguments)
    is_sparse = step_now(target.settings, call).is_sparse if sparse.forced is None else sparse.forced
    if is_sparse and "layout" not in call.notes:
        call.notes["layout"] = target.known_family.video_layout(transformer, arguments)
    layout = call.notes["layout"] if is_sparse else None
    facts = calls.facts._replace(sparsity_is_decided=True, sparse_layout=layout)
    with patched(sparse, "layout", layout), calls.noting(facts):
        return forward(**arguments)


def _keep_dense(block: Any, sparse: Sparse) -> None:
    outer = [sparse.layout]

    def enter(*_: Any) -> None:
        outer[0], sparse.layout = sparse.layout, None

    def leave(*_: Any) -> None:
        sparse.layout = outer[0]

    block.register_forward_pre_hook(enter)
    block.register_forward_hook(leave)
