"""What a step's calls of the transformer gave, in one form, whether its passes ran as a batch or in turn."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


class Rows(NamedTuple):
    """One for each pass and video. A transformer's first output is the video's, and a second one the audio's."""

    video: list[Tensor]
    audio: list[Tensor]

    @property
    def all(self) -> list[Tensor]:
        return [*self.video, *self.audio]

    @property
    def shapes(self) -> list[torch.Size]:
        return [row.shape for row in self.all]

    def on_host(self) -> "Rows":
        return Rows(*([row.to("cpu", torch.float32, copy=True) for row in rows] for rows in self))


def rows_of(outputs: Iterable[Any]) -> Rows:
    rows = Rows([], [])
    for output in outputs:
        for stream, tensor in zip(rows, tensors_in(output), strict=False):
            stream.extend(tensor)
    return rows


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.is_floating_point()]


def keeps_state(arguments: dict[str, Any]) -> bool:
    """An autoregressive model fills a cache of keys as it runs, and returns that too."""
    return any("kv_cache" in name and value is not None for name, value in arguments.items())
