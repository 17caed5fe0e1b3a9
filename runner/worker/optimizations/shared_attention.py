"""The guidance passes differ only in their text, which the first self-attention has not seen. So it runs once."""

from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from runner.worker.models.family import KnownFamily, Transformer


def share_first_attention(transformer: Transformer, family: KnownFamily) -> None:
    attention: Any = family.first_attention(transformer)
    # Not hooks: the compiler does not guard on those, and could run one block's graph for another.
    attention.processor = _OnceForBothPasses(attention.processor)


class _OnceForBothPasses:
    def __init__(self, processor: Any) -> None:
        self.processor = processor

    def __call__(self, attn: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if hidden_states.shape[0] != 2:
            raise RuntimeError("share_first_attention needs a batch that is the two guidance passes of one video.")
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor[:1], (args, kwargs))
        output: Tensor = self.processor(attn, hidden_states[:1], *args, **kwargs)
        return output.expand(2, -1, -1)
