"""Undoes what a user's code has done to the libraries themselves, which a newly loaded pipeline would inherit.

Replacing a class's `forward`, or torch's attention function, is how many published speed-ups are installed.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

_LIBRARIES = ("diffusers", "transformers", "torch.nn", "torch._tensor", "torch.functional")
_ABSENT = object()


class Pristine:
    def __init__(self, with_libraries: bool) -> None:
        self._precision, self._tf32_convolutions = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
        self._namespaces = [(owner, dict(vars(owner))) for owner in _owners()] if with_libraries else []

    def restore(self) -> None:
        torch.set_float32_matmul_precision(self._precision)
        torch.backends.cudnn.allow_tf32 = self._tf32_convolutions
        for owner, before in self._namespaces:
            now, is_class = vars(owner), isinstance(owner, type)
            for name, value in before.items():
                # A module's other variables are its own state.
                if now.get(name, _ABSENT) is not value and (is_class or callable(value)):
                    with suppress(AttributeError, TypeError):
                        setattr(owner, name, value)
            # What was added to a class may hide what it inherits.
            for name in now.keys() - before.keys() if is_class else ():
                with suppress(AttributeError, TypeError):
                    delattr(owner, name)


def _owners() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if module is not None and (name == "torch" or name.startswith(_LIBRARIES)):
            yield module
            members = list(vars(module).values())
            yield from (one for one in members if issubclass(type(one), type) and vars(one).get("__module__") == name)
