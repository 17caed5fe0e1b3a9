"""Decodes a video in upright strips, each with as many of its neighbours' columns as can reach it. So it is exact.

Wan's decoder attends over the whole frame in its first, small stage, which therefore runs whole for each strip. All
later stages only convolve. Each of them uses up some of the margin, and what it has spoilt is cut off after it.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from itertools import pairwise
from typing import Any

import torch
from diffusers.models.autoencoders.vae import DecoderOutput
from torch import Tensor, nn

Span = tuple[int, int]


def in_strips(vae: Any, decode: Callable[..., Any], count: Callable[[Tensor], int]) -> Callable[..., Any]:
    @wraps(decode)
    def decode_in_strips(z: Tensor, return_dict: bool = True) -> Any:
        columns = z.shape[-1]
        strips = min(count(z), columns)
        if strips == 1 or vae.use_tiling:
            return decode(z, return_dict=return_dict)
        borders = [columns * index // strips for index in range(strips + 1)]
        video = torch.cat([_decode_strip(vae, decode, z, span) for span in pairwise(borders)], dim=-1)
        return DecoderOutput(sample=video) if return_dict else (video,)

    return decode_in_strips


def _decode_strip(vae: Any, decode: Callable[..., Any], latents: Tensor, strip: Span) -> Tensor:
    decoder = vae.decoder
    stages = [decoder.mid_block, *decoder.up_blocks, decoder]
    # Every stage but the last two doubles the width.
    scales = [1, *(2 ** min(index + 1, len(decoder.up_blocks) - 1) for index in range(len(decoder.up_blocks)))]
    scales.append(scales[-1])
    columns, first = latents.shape[-1], 0
    with ExitStack() as hooks:
        for stage, scale, before, margin in zip(stages, scales, [1, *scales], _margins(decoder, scales), strict=False):
            kept = max(strip[0] * scale - margin, 0), min(strip[1] * scale + margin, columns * scale)
            given = first * scale // before
            hooks.enter_context(stage.register_forward_hook(_cutting(kept[0] - given, kept[1] - given)))
            first = kept[0]
        frames: Tensor = decode(latents, return_dict=False)[0]
    return frames


def _margins(decoder: Any, scales: list[int]) -> list[int]:
    """For each stage's output, the columns beside the strip that the stages after it need. A 3 × 3 kernel needs one."""
    margins = [0, 1]
    for block, after, before in zip(decoder.up_blocks[::-1], scales[-2:0:-1], scales[-3::-1], strict=True):
        needed = margins[-1] if after == before else math.ceil((margins[-1] + 1) / 2)
        margins.append(needed + 2 * len(block.resnets))
    return margins[::-1]


def _cutting(start: int, end: int) -> Callable[[nn.Module, Any, Tensor], Tensor]:
    return lambda _, args, output: output[..., start:end]
