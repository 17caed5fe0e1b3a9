"""Has the judge look at videos that plain diffusers makes from a saved checkpoint."""

import random
from pathlib import Path

import diffusers
import numpy as np
import torch
from PIL import Image

from training.clips import SCENES
from training.judge import colour_and_direction
from training.recipe import Recipe

VIDEOS, ENOUGH_RIGHT = 20, 18
_STEPS, _GUIDANCE = 20, 3.0


def count_right(folder: Path, recipe: Recipe, device: torch.device, sheet: Path) -> int:
    """Also writes a contact sheet, with a row for each video."""
    pipeline = diffusers.WanPipeline.from_pretrained(folder, dtype=torch.float32).to(device)
    pipeline.set_progress_bar_config(disable=True)
    scenes = random.Random(recipe.seed).sample(SCENES, VIDEOS)
    videos = pipeline(
        [scene.prompt for scene in scenes],
        height=recipe.side,
        width=recipe.side,
        num_frames=recipe.frames,
        num_inference_steps=_STEPS,
        guidance_scale=_GUIDANCE,
        generator=[torch.Generator().manual_seed(recipe.seed + 1 + at) for at in range(VIDEOS)],
    ).frames
    Image.fromarray((np.vstack([np.hstack(video[::2]) for video in videos]) * 255).astype(np.uint8)).save(sheet)
    right = 0
    for scene, video in zip(scenes, videos, strict=True):
        seen = colour_and_direction(video)
        print(f"{scene.prompt}: {', '.join(seen) if seen else 'nothing clear'}")
        right += seen == (scene.colour, scene.direction)
    return right
