"""Finds a user's `file.py:function` or `module:function`, without importing it."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from runner.preflight.interpreter import OWN_INTERPRETER, Interpreter
from vidbench.errors import Refusal


def source_file(reference: str, interpreter: Interpreter = OWN_INTERPRETER) -> Path | None:
    source = reference.rpartition(":")[0]
    if source.endswith(".py"):
        return Path(source) if Path(source).is_file() else None
    libraries = sys.path[1:] if interpreter == OWN_INTERPRETER else map(str, interpreter.library_folders())
    folders, origin = [*libraries, str(Path.cwd())], None
    for part in source.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
        folders, origin = list(spec.submodule_search_locations or []), spec.origin
    return Path(origin) if origin else None


def check_exists(kind: str, reference: str, interpreter: Interpreter) -> None:
    source = reference.rpartition(":")[0]
    if source_file(reference, interpreter):
        return
    if source.endswith(".py"):
        raise Refusal(f"The {kind} file {source} does not exist.")
    # An editable install may be known only to an import hook, and another Python's hooks cannot be asked from here.
    package = source.partition(".")[0]
    if not package.isidentifier() or not (interpreter.python or find_spec(package)):
        raise Refusal(f"The {kind} module {source} is not installed. For a file, write {source}.py:function.")
