"""Runs a pipeline as far as the end of its first step, and keeps what went into the transformer and came out."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn

from torch import Tensor

from runner.worker.workload import Workload
from vidbench.pipelines.parts import Pipeline, Transformer, transformers_of
from vidbench.pipelines.patching import patched
from vidbench.techniques.plugin import begin_pass


class Stop(Exception):
    """Raised by a hook that has seen enough, to end the step early."""


@dataclass
class Call:
    transformer: Transformer
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Tensor | None = None

    @property
    def latents(self) -> Tensor:
        latents: Tensor = self.args[0] if self.args else self.kwargs["hidden_states"]
        return latents

    def with_latents(self, latents: Tensor) -> "Call":
        if self.args:
            return Call(self.transformer, (latents, *self.args[1:]), self.kwargs)
        return Call(self.transformer, (), self.kwargs | {"hidden_states": latents})

    def repeat(self) -> Tensor:
        output: Tensor = self.transformer(*self.args, **self.kwargs)[0]
        return output


def first_step(pipeline: Pipeline, workload: Workload) -> list[Call]:
    calls: list[Call] = []

    def note_input(transformer: Transformer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.append(Call(transformer, args, dict(kwargs)))

    def note_output(transformer: Transformer, args: object, output: Any) -> None:
        calls[-1].output = output[0]

    @wraps(pipeline.scheduler.step)
    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise Stop

    begin_pass(pipeline)
    with ExitStack() as stack:
        for transformer in transformers_of(pipeline):
            # First in line, so that it sees the inputs before they are split across ranks.
            stack.enter_context(transformer.register_forward_pre_hook(note_input, with_kwargs=True, prepend=True))
            stack.enter_context(transformer.register_forward_hook(note_output))
        stack.enter_context(patched(pipeline.scheduler, "step", stop))
        stack.enter_context(suppress(Stop))
        pipeline(**workload.arguments(workload.settings.num_inference_steps), output_type="latent")
    pipeline.maybe_free_model_hooks()  # What the call would have done last: it empties the step caches too.
    if not calls:
        raise RuntimeError("The pipeline ended its first step without calling its transformer.")
    return calls
