"""A user's plain diffusers script, with the two lines that vidbench asks for."""

import sys

import torch
from diffusers import WanPipeline

import vidbench

folder, prompt, negative_prompt, seed = sys.argv[1:]
pipe = WanPipeline.from_pretrained(folder)
shape = {"num_frames": 9, "height": 48, "width": 80, "num_inference_steps": 3}
with vidbench.measure(pipe):
    video = pipe(prompt, negative_prompt, **shape, generator=torch.Generator().manual_seed(int(seed))).frames[0]
