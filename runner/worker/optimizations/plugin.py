"""Calls a user's function with the pipeline."""

from diffusers import DiffusionPipeline

from runner.worker.models.family import Pipeline
from runner.worker.user_code import load_function


def apply_plugin(pipeline: Pipeline, reference: str) -> Pipeline:
    returned = load_function("plugin", reference)(pipeline)
    if returned is not None and not isinstance(returned, DiffusionPipeline):
        raise TypeError(f"The plugin must return a pipeline or None, and it returned a {type(returned).__name__}.")
    return pipeline if returned is None else returned


def begin_pass(pipeline: Pipeline) -> None:
    """A plugin that keeps state sets `before_each_pass`. Not every pass runs to its end, or has the run's steps."""
    if reset := getattr(pipeline, "before_each_pass", None):
        reset()
