"""A plugin that makes each call of cross-attention hold the GPU for two million cycles, to be found in a profile."""

import torch


@torch.library.custom_op("benchmarks::delay", mutates_args=["anchor"])
def _delay(anchor: torch.Tensor) -> None:
    torch.cuda._sleep(2_000_000)


def plant(pipeline):
    anchor = torch.zeros(1, device="cuda")
    for block in pipeline.transformer.blocks:
        block.attn2.register_forward_hook(lambda *_: _delay(anchor))
