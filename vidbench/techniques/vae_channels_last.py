"""cuDNN computes with the channels last, and otherwise converts before and after each convolution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from vidbench.settings.declaring import MEMORY, about
from vidbench.techniques.base import Option, Purpose, Stage, Technique

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target


class VaeChannelsLast(Technique):
    vae_channels_last: Annotated[bool, about(MEMORY, "Store the decoder's weights with the channels last.")] = False

    stage = Stage.WEIGHTS
    part = "decoder"
    tuning = (Option("channels_last", Purpose.EXTRA, {"vae_channels_last": True}, rank=1),)

    def apply(self, target: Target) -> None:
        put_channels_last(target.pipeline.vae.decoder)


def put_channels_last(decoder: Any) -> None:
    import torch
    from torch import nn

    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for layer in decoder.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.ConvTranspose2d | nn.ConvTranspose3d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=layouts[layer.weight.ndim])
