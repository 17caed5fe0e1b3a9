"""Runs a checkpoint on four ranks with `shard_weights`, as a user would, and weighs each rank."""

import json
import os
from pathlib import Path

import diffusers
import torch

from runner.child_environment import child_environment
from tests.support.parts import wan_parts, wan_transformer
from tests.support.program import start

RANKS = 4
CLIP = {"prompt": "a fox", "num_frames": 5, "height": 64, "width": 64, "num_inference_steps": 2, "guidance_scale": 1.0}


def save_large_checkpoint(folder):
    """Several float32 files, as Wan is published, and as many blocks as Wan 5B. Gives the count of parameters."""
    torch.manual_seed(0)
    transformer = wan_transformer(num_attention_heads=8, attention_head_dim=80, ffn_dim=2560, num_layers=30)
    diffusers.WanPipeline(**wan_parts(), transformer=transformer).save_pretrained(folder, max_shard_size="300MB")
    return transformer.num_parameters()


def start_sharded(checkpoint, scratch, *flags):
    variables = child_environment() | {"WEIGHED_RANKS": str(scratch)}
    variables["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).with_name("weighed_ranks")), variables["PYTHONPATH"]])
    return start(
        *("--preset=wan_stock", f"--model_id={checkpoint}", *(f"--{name}={value}" for name, value in CLIP.items())),
        *(f"--ulysses_degree={RANKS}", "--shard_weights", "--scope=denoise", "--repeats=1", "--warmup_steps=0"),
        *("--no-yardsticks", "--json", *flags),
        env=variables,
    )


def shares_of(scratch, whole_bytes):
    """For each rank, the figures of `weighed_ranks.scales` as shares of the whole transformer."""
    ranks = [json.loads((scratch / f"{rank}.json").read_text()) for rank in range(RANKS)]
    return [{name: size / whole_bytes for name, size in one.items() if size is not None} for one in ranks]
