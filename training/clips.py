"""Draws the training clips: one coloured shape that moves over a still, grey texture."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

# Short of ±1, where the VAE clamps its output and so loses its gradient.
ON, OFF = 0.8, -0.8
COLOURS = {
    "red": (ON, OFF, OFF),
    "yellow": (ON, ON, OFF),
    "green": (OFF, ON, OFF),
    "cyan": (OFF, ON, ON),
    "blue": (OFF, OFF, ON),
    "magenta": (ON, OFF, ON),
}
# Each gives a point's distance from the centre, such that the outline lies at the shape's radius.
SHAPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "circle": torch.hypot,
    "square": lambda x, y: 1.1 * torch.maximum(x.abs(), y.abs()),
    "diamond": lambda x, y: 0.85 * (x.abs() + y.abs()),
}
DIRECTIONS = {"left": (-1.0, 0.0), "right": (1.0, 0.0), "up": (0.0, -1.0), "down": (0.0, 1.0)}
_WAVES, _WAVELENGTH_PIXELS = 3, (18, 56)


class Scene(NamedTuple):
    colour: str
    shape: str
    direction: str

    @property
    def prompt(self) -> str:
        return f"a {self.colour} {self.shape} moves {self.direction}"


SCENES = [Scene(*words) for words in product(COLOURS, SHAPES, DIRECTIONS)]


def draw(scenes: list[Scene], frames: int, side: int, device: torch.device) -> Tensor:
    """Clips of [batch, colour, frame, row, column] in -1 to 1. Sizes and paths are shares of the picture's side."""
    count = len(scenes)

    def between(low: float, high: float) -> Tensor:
        return torch.empty(count, 1, 1, 1, device=device).uniform_(low, high)

    places = (torch.arange(side, device=device) + 0.5) / side - 0.5
    x, y = places.view(1, 1, 1, side), places.view(1, 1, side, 1)
    time = torch.linspace(-0.5, 0.5, frames, device=device).view(1, frames, 1, 1)

    ground = between(-0.25, 0.25)
    for _ in range(_WAVES):
        angle, cycles = between(0, math.pi), side / between(*_WAVELENGTH_PIXELS)
        ground = ground + 0.12 * torch.sin(math.tau * (cycles * (x * angle.cos() + y * angle.sin()) + between(0, 1)))

    heading = torch.tensor([DIRECTIONS[scene.direction] for scene in scenes], device=device)
    heading_x, heading_y = heading.T.reshape(2, count, 1, 1, 1)
    along, across = between(-0.05, 0.05) + between(0.35, 0.5) * time, between(-0.28, 0.28)
    from_x = x - along * heading_x - across * heading_y
    from_y = y - along * heading_y - across * heading_x
    distance = torch.stack([SHAPES[scene.shape](from_x[at], from_y[at]) for at, scene in enumerate(scenes)])
    # An edge one pixel wide lets the shape move by less than a pixel.
    cover = ((between(0.12, 0.17) - distance) * side + 0.5).clamp(0, 1)

    colour = torch.tensor([COLOURS[scene.colour] for scene in scenes], device=device).view(count, 3, 1, 1, 1)
    return ground[:, None] + (colour - ground[:, None]) * cover[:, None]
