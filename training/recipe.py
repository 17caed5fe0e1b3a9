"""The sizes of the model and of its training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    # 13 frames of 128 × 128 are 4 × 16 × 16 = 1,024 tokens.
    frames: int = 13
    side: int = 128
    # Four heads divide among two or four ranks.
    heads: int = 4
    layers: int = 5
    vae_steps: int = 1500
    vae_batch: int = 8
    clips: int = 16384
    steps: int = 8000
    batch: int = 32
