"""Wan 5B in a plain script, with the two lines that vidbench asks for. Takes a checkpoint folder and a prompt."""

import sys

import torch
from diffusers import AutoencoderKLWan, WanPipeline

import vidbench

folder, prompt, negative_prompt, steps, seed = sys.argv[1:]
vae = AutoencoderKLWan.from_pretrained(folder, subfolder="vae")
pipe = WanPipeline.from_pretrained(folder, vae=vae, torch_dtype=torch.bfloat16).to("cuda")
shape = {"num_frames": 121, "height": 704, "width": 1280}
pipe(prompt, negative_prompt, **shape, num_inference_steps=1, output_type="latent")
generator = torch.Generator().manual_seed(int(seed))
with vidbench.measure(pipe):
    video = pipe(prompt, negative_prompt, **shape, num_inference_steps=int(steps), generator=generator).frames[0]
