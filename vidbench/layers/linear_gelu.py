"""A linear layer whose matrix product also computes the GELU after it."""

import torch
from torch import Tensor, nn


class LinearGelu(nn.Linear):
    """A Linear by type, because that is how offloading and casting find their layers."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight = layer.weight
        # The epilogue is one of a sum.
        self.bias = nn.Parameter(layer.weight.new_zeros(layer.out_features)) if layer.bias is None else layer.bias

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = _linear_gelu(states.flatten(0, -2), self.weight, self.bias)
        return output.view(*states.shape[:-1], -1)


@torch.library.custom_op("vidbench::linear_gelu", mutates_args=(), device_types="cuda")
def _linear_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """An operator, so that no compiler takes it apart. Only on CUDA is this GELU the tanh form."""
    return torch._addmm_activation(bias, rows, weight.T, use_gelu=True)


_linear_gelu.register_fake(lambda rows, weight, bias: rows.new_empty(rows.shape[0], weight.shape[0]))
