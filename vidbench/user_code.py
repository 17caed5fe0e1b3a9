"""Imports a user's `file.py:function` or `module:function`."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from vidbench.errors import Refusal


def load_function(kind: str, reference: str) -> Callable[..., Any]:
    source, _, name = reference.rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise Refusal(f"The {kind} file {source} does not exist.")
    function: Callable[..., Any] | None = getattr(_import(source), name, None)
    if not callable(function):
        raise Refusal(f"The {kind} {source} has no function {name}.")
    return function


def _import(source: str) -> ModuleType:
    """A file may import its neighbours, and a module may lie in the working folder."""
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(source)
    name = f"vidbench_user_{zlib.crc32(source.encode())}"
    if name not in sys.modules:
        sys.path.append(str(Path(source).parent))
        spec = importlib.util.spec_from_file_location(name, source)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
