"""Lets a pipeline's models run for the check wherever they rest, and makes room on the card when that is short."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self, TypeVar

import torch
from torch import nn

from vidbench.pipelines.parts import DENOISERS, Pipeline, is_encoder, models_of, transformers_of
from vidbench.pipelines.residence import fetch_each_block, fetch_while_running, tensors_outside_blocks

Outcome = TypeVar("Outcome")


class Room:
    """What is on the host stays there, and is fetched a block at a time. That changes no arithmetic."""

    def __init__(self, pipeline: Pipeline, device: torch.device) -> None:
        self._pipeline, self._device = pipeline, device
        self._undo = ExitStack()
        self._fetched: set[nn.Module] = set()

    def __enter__(self) -> Self:
        for name, model in models_of(self._pipeline).items():
            if next(model.parameters()).device.type == self._device.type:
                continue
            if name in DENOISERS:
                self._fetch(model)
            elif is_encoder(name):
                self._undo.enter_context(fetch_while_running(model, self._device))
            else:  # Pipelines call a VAE's methods, and not the module.
                self._undo.callback(model.to(self._device).to, "cpu")
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def attempt(self, work: Callable[[], Outcome]) -> Outcome:
        """Tries once more without the transformers' weights on the card."""
        resident = [one for one in transformers_of(self._pipeline) if one not in self._fetched]
        try:
            return work()
        except torch.OutOfMemoryError:
            if not resident:
                raise
        for transformer in resident:
            self._fetch(nn.Module.to(transformer, "cpu"))
        self.clear()
        return work()

    def clear(self) -> None:
        """Of what an abandoned call has left behind."""
        if hasattr(self._pipeline.vae, "clear_cache"):
            self._pipeline.vae.clear_cache()
        gc.collect()
        if self._device.type != "cpu":
            torch.accelerator.empty_cache()

    def _fetch(self, transformer: nn.Module) -> None:
        self._fetched.add(transformer)
        self._undo.callback(nn.Module.to, transformer, "cpu")
        self._undo.enter_context(fetch_each_block(transformer, self._device))
        for tensor in tensors_outside_blocks(transformer):
            tensor.data = tensor.data.to(self._device)
