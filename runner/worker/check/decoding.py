"""The configured decoder against a stock one, on the latents of the last timed repeat."""

from typing import Any

import torch
from torch import Tensor

from runner.settings.plan import Plan
from runner.worker.loading import Checkpoint, load_vae
from runner.worker.measure.passes import DecodeCall


@torch.no_grad()
def decode_error(
    vae: Any, call: DecodeCall, plan: Plan, device: torch.device, checkpoint: Checkpoint | None
) -> float | None:
    """Root mean square error of the frames, on a scale of 0 to 1. None if the stock decoder does not fit."""
    frames = _decode(vae, call, device)
    try:
        # Loaded anew, because a copy kept from the start would have counted in the run's memory.
        stock = load_vae(type(vae), plan.actual, plan.model, device, checkpoint)
        if plan.actual.vae_tiling:
            stock.enable_tiling()
        expected = _decode(stock, call, device)
    except torch.OutOfMemoryError:
        return None
    return float((frames - expected).square().mean().sqrt())


def _decode(vae: Any, call: DecodeCall, device: torch.device) -> Tensor:
    torch.manual_seed(0)  # Some decoders add noise.
    args, kwargs = call.on(device)
    frames: Tensor = vae.decode(*args, **kwargs)[0]
    return frames.float().clamp(-1, 1).cpu() / 2
