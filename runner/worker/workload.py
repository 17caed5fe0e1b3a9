"""The arguments of a pipeline call."""

from typing import Any

import torch
from PIL import Image

from vidbench.families import FAMILIES, KNOWN_FAMILIES
from vidbench.settings.catalogue import Model
from vidbench.settings.media import read_image
from vidbench.settings.schema import Settings


class Workload:
    def __init__(self, settings: Settings, model: Model, device: torch.device) -> None:
        self.settings, self.model = settings, model
        self.family = FAMILIES[model.family]
        self._inputs: dict[str, Any] = {name: getattr(settings, name) for name in ("height", "width", "num_frames")}
        self._inputs |= _text(settings, model, device) | self.family.extra_arguments(settings)
        if "guider" not in model.components:
            self._inputs["guidance_scale"] = settings.guidance_scale
        if model.uses_image(settings):
            self._inputs["image"] = read_image(settings.image) if settings.image else _made_up_image()
        if settings.last_image or model.last_image == "required":
            last_image = settings.last_image
            self._inputs["last_image"] = read_image(last_image) if last_image else _made_up_image().rotate(180)
        if model.arguments:
            self._inputs["fps"] = settings.fps

    def arguments(self, steps: int, seed: int | None = None) -> dict[str, Any]:
        arguments = self._inputs | {"num_inference_steps": steps}
        if names := self.model.arguments:
            arguments = {names[setting]: value for setting, value in arguments.items() if setting in names}
        # On the CPU, so that every rank, every device and plain diffusers draw the same noise.
        return arguments | {
            "generator": torch.Generator("cpu").manual_seed(self.settings.seed if seed is None else seed)
        }


def _text(settings: Settings, model: Model, device: torch.device) -> dict[str, Any]:
    if not model.makes_up_inputs(settings):
        return {"prompt": settings.prompt, "negative_prompt": settings.negative_prompt}
    dtype = getattr(torch, settings.dtype)
    embeddings = KNOWN_FAMILIES[model.family].synthetic_text(settings, model)
    return {
        name: tensor.to(device, dtype if tensor.is_floating_point() else None) for name, tensor in embeddings.items()
    }


def _made_up_image() -> Image.Image:
    ramp = Image.linear_gradient("L")
    return Image.merge("RGB", (ramp, ramp.rotate(90), Image.radial_gradient("L")))
