"""The norm of queries or keys as one Triton kernel, which applies the rotary embedding too if it is given one."""

from typing import Any

from torch import Tensor, nn


class FusedNorm(nn.Module):
    """Without tables it is the norm that it replaces, so a plugin's own processor still works."""

    def __init__(self, norm: Any, heads: int) -> None:
        from vidbench.kernels.norm_rotate import norm_rotate

        super().__init__()
        self.kernel, self.heads = norm_rotate, heads
        self.weight, self.bias = norm.weight, getattr(norm, "bias", None)
        self.eps, self.centred = norm.eps, isinstance(norm, nn.LayerNorm)

    def forward(self, states: Tensor, cos: Tensor | None = None, sin: Tensor | None = None) -> Tensor:
        """The tables are [batch or 1, tokens, heads or 1, head size]."""
        by_head = states.unflatten(2, (self.heads, -1)) if states.ndim == 3 else states
        output: Tensor = self.kernel(by_head, self.weight, self.bias, self.eps, self.centred, cos, sin)
        return output.view(states.shape)


def fuse_norms(attention: Any) -> None:
    attention.norm_q = FusedNorm(attention.norm_q, attention.heads)
    attention.norm_k = FusedNorm(attention.norm_k, attention.heads)
