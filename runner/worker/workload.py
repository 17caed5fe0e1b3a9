"""The arguments of a pipeline call."""

from typing import Any

import torch

from runner.settings.catalogue import Model
from runner.settings.schema import Settings
from runner.worker.models import FAMILIES


class Workload:
    def __init__(self, settings: Settings, model: Model, device: torch.device) -> None:
        self.settings = settings
        self.family = FAMILIES[model.family]
        self._inputs: dict[str, Any] = {"prompt": settings.prompt, "negative_prompt": settings.negative_prompt}
        if settings.weights == "random":
            embeddings = self.family.synthetic_text(settings, model)
            dtype = getattr(torch, settings.dtype)
            self._inputs = {
                name: tensor.to(device, dtype if tensor.is_floating_point() else None)
                for name, tensor in embeddings.items()
            }

    def arguments(self, steps: int) -> dict[str, Any]:
        settings = self.settings
        return self._inputs | {
            "height": settings.height,
            "width": settings.width,
            "num_frames": settings.num_frames,
            "num_inference_steps": steps,
            "guidance_scale": settings.guidance_scale,
            # On the CPU, so that every rank, every device and plain diffusers draw the same noise.
            "generator": torch.Generator("cpu").manual_seed(settings.seed),
        }
