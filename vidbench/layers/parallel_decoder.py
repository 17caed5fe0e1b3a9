"""All ranks decode one video, each an upright strip of it. They trade the columns at their borders, so it is exact.

Wan's decoder attends over the whole frame in its first, small stage, which every rank therefore runs whole. After it a
rank keeps its strip and a margin. Each residual block spoils the margin, and the neighbours' columns then overwrite it.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from itertools import accumulate, pairwise
from typing import Any

import torch
from diffusers.models.autoencoders.vae import DecoderOutput
from torch import Tensor

from vidbench.attention.mesh import Group, shares

# A residual block has two 3 × 3 kernels.
_MARGIN = 2


def across_ranks(vae: Any, decode: Callable[..., Any], group: Group) -> Callable[..., Any]:
    @wraps(decode)
    def decode_together(z: Tensor, return_dict: bool = True) -> Any:
        if z.shape[-1] < group.size or vae.use_tiling:
            return decode(z, return_dict=return_dict)
        widths = shares(z.shape[-1], group.size)
        with ExitStack() as hooks:
            for module, change in _changes(vae.decoder, _Strips(widths, group)):
                hooks.enter_context(module.register_forward_hook(lambda _, args, out, change=change: change(out)))
            strip = decode(z, return_dict=False)[0]
        video = group.gather(strip, 4, [width * strip.shape[4] // widths[group.index] for width in widths])
        return DecoderOutput(sample=video) if return_dict else (video,)

    return decode_together


class _Strips:
    """At one of the decoder's resolutions. A rank computes its `own` columns right, and has those in `held`."""

    def __init__(self, widths: list[int], group: Group) -> None:
        self._widths, self._group = widths, group
        self._own = [range(*borders) for borders in pairwise(accumulate(widths, initial=0))]
        self._held = [range(max(one.start - _MARGIN, 0), min(one.stop + _MARGIN, sum(widths))) for one in self._own]
        self.own, self.held = self._own[group.index], self._held[group.index]

    def doubled(self) -> "_Strips":
        return _Strips([2 * width for width in self._widths], self._group)

    def renew_margins(self, states: Tensor) -> Tensor:
        """In place, which spares a copy of the strip. A narrow neighbour does not have the whole margin."""

        def shared_with(columns: range, ours: range, peer: int) -> Tensor:
            both = range(max(columns.start, ours.start), min(columns.stop, ours.stop))
            return _cut(both if both and peer != self._group.index else self.held[:0], self.held.start, states)

        wanted = [shared_with(held, self.own, peer) for peer, held in enumerate(self._held)]
        margins = [shared_with(own, self.held, peer) for peer, own in enumerate(self._own)]
        sizes = [one.numel() for one in margins]
        pending = self._group.send(torch.cat([one.flatten() for one in wanted]), [one.numel() for one in wanted], sizes)
        for margin, columns in zip(margins, self._group.arrived(pending).split(sizes), strict=True):
            margin.copy_(columns.view(margin.shape))
        return states


def _changes(decoder: Any, strips: _Strips) -> list[tuple[Any, Callable[[Tensor], Tensor]]]:
    """What becomes of each module's output."""
    changes: list[tuple[Any, Callable[[Tensor], Tensor]]] = [(decoder.mid_block, partial(_cut, strips.held, 0))]
    for block in decoder.up_blocks:
        changes += [(residual, strips.renew_margins) for residual in block.resnets]
        if block is not decoder.up_blocks[-1]:
            # Doubling makes the margin wider than the kernel after it spoils.
            first, strips = 2 * strips.held.start, strips.doubled()
            changes.append((block, partial(_cut, strips.held, first)))
    return [*changes, (decoder, partial(_cut, strips.own, strips.held.start))]


def _cut(columns: range, first: int, states: Tensor) -> Tensor:
    return states.narrow(4, columns.start - first, len(columns))
