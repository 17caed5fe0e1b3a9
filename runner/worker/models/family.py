"""What the worker must know about a model family in order to change its pipeline from outside."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.attention.layer import Attention
from runner.worker.attention.mesh import Mesh

# diffusers builds these at run time, so a type checker knows nothing of their attributes.
Pipeline = Any
Transformer = Any


class Family(ABC):
    @abstractmethod
    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        """Pipeline arguments that replace the prompts when there is no text encoder."""

    @abstractmethod
    def blocks(self, transformer: Transformer) -> list[nn.Module]:
        """The repeated blocks, in the order in which they run."""

    @abstractmethod
    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        """Attention modules, each with the names of linear layers that it applies in this order to one input."""

    @abstractmethod
    def set_attention(self, transformer: Transformer, attention: Attention) -> None:
        """Installs processors that call `attention`."""

    @abstractmethod
    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        """Makes each rank work on its share of the video tokens, and return the whole output."""


def transformers_of(pipeline: Pipeline) -> list[Transformer]:
    found = (getattr(pipeline, name, None) for name in ("transformer", "transformer_2"))
    return [transformer for transformer in found if transformer is not None]


def embed_text(prompt: str, length: int, width: int) -> tuple[Tensor, Tensor]:
    """Noise that depends on the prompt, one row a word and one to end it, then zeros; and the mask of those rows."""
    generator = torch.Generator("cpu").manual_seed(zlib.crc32(prompt.encode()))
    mask = torch.arange(length)[None] <= len(prompt.split())
    return torch.randn(1, length, width, generator=generator) * mask[..., None], mask
