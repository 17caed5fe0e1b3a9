"""Calls a user's function with the pipeline."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from vidbench.pipelines.parts import Pipeline
from vidbench.settings.declaring import EXTENSION, about
from vidbench.techniques.base import Stage, Technique
from vidbench.user_code import load_function

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target


class Plugin(Technique):
    plugin: Annotated[
        str,
        about(
            EXTENSION, "`file.py:function` or `module:function`, called with the pipeline on every rank.", form="code"
        ),
    ] = ""

    stage = Stage.PLUGIN

    def prepare(self, target: Target) -> None:
        self._function = load_function("plugin", self.plugin)

    def apply(self, target: Target) -> None:
        from diffusers import DiffusionPipeline, ModularPipeline

        returned = self._function(target.pipeline)
        if returned is not None and not isinstance(returned, DiffusionPipeline | ModularPipeline):
            raise TypeError(f"The plugin must return a pipeline or None, and it returned a {type(returned).__name__}.")
        target.pipeline = target.pipeline if returned is None else returned


def begin_pass(pipeline: Pipeline) -> None:
    """A plugin that keeps state sets `before_each_pass`. Not every pass runs to its end, or has the run's steps."""
    if reset := getattr(pipeline, "before_each_pass", None):
        reset()
