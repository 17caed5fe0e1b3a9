"""One captured forward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


def signature_of(inputs: object) -> str:
    """Whatever is not a tensor's content is baked into a graph."""
    return repr(tree_map_only(Tensor, lambda tensor: (tensor.shape, tensor.dtype), inputs))


class Graph:
    def __init__(self, forward: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self._buffers = tree_map_only(Tensor, torch.clone, arguments)
        self._graph = torch.cuda.CUDAGraph()
        # Compiling and kernel tuning cannot be captured, so they happen in a run before, on the capturing stream.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            forward(**self._buffers)
        # Thread-local, because the timeline's thread may query its events meanwhile.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._output: Tensor = forward(**self._buffers)[0]

    def replay(self, arguments: dict[str, Any]) -> Tensor:
        for buffer, given in zip(tree_leaves(self._buffers), tree_leaves(arguments), strict=True):
            if isinstance(buffer, Tensor):
                buffer.copy_(given)
        self._graph.replay()
        # The next replay overwrites the output, and both guidance and UniPC hold on to it.
        return self._output.clone()
