"""Calls a user's function with the pipeline."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from diffusers import DiffusionPipeline

from runner.worker.models.family import Pipeline


def apply_plugin(pipeline: Pipeline, reference: str) -> Pipeline:
    source, _, name = reference.rpartition(":")
    function = getattr(_import(source), name, None)
    if not callable(function):
        raise ImportError(f"The plugin {source} has no function {name}.")
    returned = function(pipeline)
    if returned is not None and not isinstance(returned, DiffusionPipeline):
        raise TypeError(f"The plugin must return a pipeline or None, and it returned a {type(returned).__name__}.")
    return pipeline if returned is None else returned


def _import(source: str) -> ModuleType:
    """A file may import its neighbours, and a module may lie in the working folder."""
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(source)
    sys.path.append(str(Path(source).parent))
    spec = importlib.util.spec_from_file_location("vidbench_plugin", source)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
