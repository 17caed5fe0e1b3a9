"""Runs the blocks' linear layers in FP8, with a scale for each token and for each output channel.

torchao has the same recipe, but cannot take input that another kernel has quantised, and measures slower.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from runner.worker.fp8 import quantize_rows
from runner.worker.models.family import Family, Transformer

_ALIGNMENT = 16


def quantize_linears(transformer: Transformer, family: Family, device: torch.device) -> None:
    for block in family.blocks(transformer):
        for name, layer in list(block.named_modules()):
            # A norm's own layer sees one row a sample, so it has no time to save, and its error reaches every token.
            if type(layer) is not nn.Linear or "norm" in name:
                continue
            if any(side % _ALIGNMENT for side in layer.weight.shape):
                shape = " × ".join(map(str, layer.weight.shape))
                raise ValueError(f"FP8 products need sides that divide by {_ALIGNMENT}, and {name} is {shape}.")
            resting_on = layer.weight.device
            block.set_submodule(name, Fp8Linear(layer.to(device)).to(resting_on))


class Fp8Linear(nn.Linear):
    """A Linear by type, because that is how offloading finds a leaf."""

    scales: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        values, scales = quantize_rows(layer.weight.detach())
        self.weight, self.bias = nn.Parameter(values, requires_grad=False), layer.bias
        self.register_buffer("scales", scales)
        self.quantize: Callable[[Tensor], tuple[Tensor, Tensor]] = quantize_rows

    def forward(self, states: Tensor) -> Tensor:
        values, scales = self.quantize(states.flatten(0, -2))
        output = torch._scaled_mm(
            values, self.weight.T, scales, self.scales.T, self.bias, out_dtype=states.dtype, use_fast_accum=True
        )
        return output.view(*states.shape[:-1], -1)
