"""Spares the feed-forward layers' GELU its own pass over the widest tensor of a block."""

import torch
from diffusers.models.activations import GELU
from diffusers.models.attention import FeedForward
from torch import Tensor, nn

from runner.worker.models.family import KnownFamily, Transformer
from runner.worker.optimizations.fp8_linear import Fp8Linear


def fuse_gelu(transformer: Transformer, family: KnownFamily) -> None:
    blocks = family.blocks(transformer)
    for layers in [part.net for block in blocks for part in block.modules() if isinstance(part, FeedForward)]:
        activation, last = layers[0], layers[2]
        if not isinstance(activation, GELU) or activation.approximate != "tanh" or activation.proj.bias is None:
            raise ValueError("fuse_gelu needs the tanh form of GELU after a layer with a bias. Use --fuse_gelu false.")
        if isinstance(last, Fp8Linear):
            # torch's FP8 product has no epilogue, but the next layer must read its whole input anyway.
            from runner.worker.triton_kernels.gelu_quantize import gelu_quantize

            layers[0], last.quantize = activation.proj, gelu_quantize
        else:
            layers[0] = _LinearGelu(activation.proj)


class _LinearGelu(nn.Linear):
    """A Linear by type, because that is how offloading and casting find their layers."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = _linear_gelu(states.flatten(0, -2), self.weight, self.bias)
        return output.view(*states.shape[:-1], -1)


@torch.library.custom_op("vidbench::linear_gelu", mutates_args=(), device_types="cuda")
def _linear_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """An operator, so that no compiler takes it apart. Only on CUDA is this GELU the tanh form."""
    return torch._addmm_activation(bias, rows, weight.T, use_gelu=True)


_linear_gelu.register_fake(lambda rows, weight, bias: rows.new_empty(rows.shape[0], weight.shape[0]))
