"""Runs a pipeline as far as the end of its first step, and keeps what went into the transformer and came out."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from runner.worker.measure.borders import SchedulerCall, at_each_update
from runner.worker.measure.rows import Rows, keeps_state, rows_of, tensors_in
from runner.worker.workload import Stop, Workload
from vidbench.pipelines.parts import Pipeline, Transformer, end_call, transformers_of
from vidbench.techniques.plugin import begin_pass

_NUDGED_EVERY = 16


@dataclass
class Call:
    transformer: Transformer
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any = None

    @property
    def latents(self) -> Tensor:
        """Under diffusers' usual name, or else the first argument that has a video's dimensions."""
        usual = self.args[0] if self.args else self.kwargs.get("hidden_states")
        return (
            usual
            if isinstance(usual, Tensor)
            else next(one for one in tensors_in([usual, self.kwargs]) if one.ndim > 3)
        )

    def with_latents(self, latents: Tensor) -> "Call":
        own = self.latents
        args, kwargs = tree_map_only(Tensor, lambda one: latents if one is own else one, (self.args, self.kwargs))
        return Call(self.transformer, args, kwargs)

    def nudged(self) -> "Call":
        """A change in the last bit of a few inputs makes every later rounding fall anew, as another kernel would."""
        latents = self.latents
        is_nudged = torch.arange(latents.numel(), device=latents.device).view(latents.shape) % _NUDGED_EVERY == 0
        # Into a tensor of the same layout, which compiled code expects.
        nudged = torch.where(is_nudged, latents * (1 + torch.finfo(latents.dtype).eps), latents)
        return self.with_latents(torch.empty_like(latents).copy_(nudged))

    def repeat(self) -> Any:
        return self.transformer(*self.args, **self.kwargs)


def first_step(pipeline: Pipeline, workload: Workload) -> list[Call]:
    calls: list[Call] = []

    def note_input(transformer: Transformer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.append(Call(transformer, args, dict(kwargs)))

    def note_output(transformer: Transformer, args: object, output: Any) -> None:
        calls[-1].output = output

    def stop(_: SchedulerCall) -> NoReturn:
        raise Stop

    begin_pass(pipeline)
    with ExitStack() as stack:
        for transformer in transformers_of(pipeline):
            # First in line, so that it sees the inputs before they are split across ranks.
            stack.enter_context(transformer.register_forward_pre_hook(note_input, with_kwargs=True, prepend=True))
            stack.enter_context(transformer.register_forward_hook(note_output))
        stack.enter_context(at_each_update(pipeline, workload, stop))
        stack.enter_context(suppress(Stop))
        # Some pipelines draw noise from torch's own generator, and the check makes this step twice.
        torch.manual_seed(workload.settings.seed)
        workload.run(pipeline, workload.settings.num_inference_steps)
    end_call(pipeline)
    if not calls:
        raise RuntimeError("The pipeline ended its first step without calling its transformer.")
    return calls


def predictions(calls: list[Call]) -> Rows:
    return rows_of(tensors_in(call.output)[: 1 if keeps_state(call.kwargs) else None] for call in calls)
