"""Times `wan_fast` with and without a LoRA of rank 64 on every linear layer of its blocks, in turns."""

import tempfile
from pathlib import Path
from statistics import fmean

import torch

from runner.worker.building.random_weights import build_random
from tests.benchmarks.running import run_preset
from tests.support.recipe_files import draw_lora, save_lora
from vidbench.settings.catalogue import catalogue
from vidbench.settings.schema import DEFAULTS

SHORT = ("--scope", "denoise", "--num_inference_steps", 4, "--repeats", 1)


def main(rounds=2):
    part = catalogue()[DEFAULTS["model_id"].lower()].transformer
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "lora.safetensors")
        save_lora(draw_lora(build_random(part, torch.bfloat16, torch.device("meta"), 0), 0, rank=64), "lightx2v", file)
        sides = {"without": ("--no-check",), "with": ("--lora", file)}
        runs = [(name, run_preset("wan_fast", *SHORT, *flags)) for _ in range(rounds) for name, flags in sides.items()]
    means = {side: fmean(run["median_step_ms"] for name, run in runs if name == side) for side in sides}
    print(*(f"{name}: {run['median_step_ms']:.1f} ms, {run['check']['verdict']}" for name, run in runs), sep="\n")
    print(f"The LoRA costs {100 * (means['with'] / means['without'] - 1):.2f}%")


if __name__ == "__main__":
    main()
