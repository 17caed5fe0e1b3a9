"""Finds the techniques and the families, so that a new one needs no entry in a list."""

import importlib
import inspect
import pkgutil
from typing import Any


def classes_in(package: str, base: type) -> list[Any]:
    """The subclasses of `base` that the package's modules define, in the order of the modules' names."""
    found = []
    for entry in pkgutil.iter_modules(importlib.import_module(package).__path__):
        module = importlib.import_module(f"{package}.{entry.name}")
        members = inspect.getmembers(module, inspect.isclass)
        found += [one for _, one in members if one.__module__ == module.__name__ and base in one.__mro__[1:]]
    return found
