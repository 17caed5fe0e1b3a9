"""Calls a user's attention kernel, and holds what it returns to the providers' signature."""

import inspect
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention

from vidbench.errors import BadKernel
from vidbench.pipelines.patching import patched
from vidbench.user_code import load_function


class UserKernel:
    """It returns the output, or that and the log-sum-exp. If it has a `return_lse`, it is told which is needed."""

    def __init__(self, reference: str) -> None:
        self._function, self._name = load_function("kernel", reference), reference.rpartition("/")[2]
        self._can_be_told = False
        with suppress(ValueError):  # A compiled extension may have no signature.
            self._can_be_told = "return_lse" in inspect.signature(self._function).parameters

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._call(query, key, value, return_lse=False)[0]

    def attend_with_lse(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        output, lse = self._call(query, key, value, return_lse=True)
        if lse is None:
            raise BadKernel(f"A ring needs (output, log-sum-exp), and {self._name} gives only an output. Use Ulysses.")
        batch, tokens, heads, _ = query.shape
        self._require_shape(lse, (batch, heads, tokens), "a log-sum-exp of [batch, heads, tokens]")
        return output, lse

    def _call(self, query: Tensor, key: Tensor, value: Tensor, **asked: bool) -> tuple[Tensor, Any]:
        # A `Router` would send the kernel's own calls of SDPA back to it.
        with patched(functional, "scaled_dot_product_attention", scaled_dot_product_attention):
            returned = self._function(query, key, value, **asked if self._can_be_told else {})
        parts: Any = (*returned, None) if isinstance(returned, tuple | list) else (returned, None)
        output, lse = parts[:2]
        self._require_shape(output, tuple(query.shape), "an output of [batch, tokens, heads, head size]")
        if output.dtype != query.dtype:
            raise BadKernel(f"{self._name} must return {query.dtype}, as it was given, and it returned {output.dtype}.")
        return output, lse

    def _require_shape(self, found: Any, shape: tuple[int, ...], meaning: str) -> None:
        if not isinstance(found, Tensor) or found.shape != shape:
            instead = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
            raise BadKernel(f"{self._name} must return {meaning}, here {list(shape)}, and it returned {instead}.")
