"""Compares the final latents of CUDA graphs and of two-rank layouts with their plain counterparts, on one GPU.

The runs overlap to save time, so their timings mean nothing. It needs 80 GB.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.benchmarks.running import run_preset

# The graph is captured on the first step's inputs, so the second step's are new to it.
GRAPH_FLAGS = ("--num_inference_steps", 2)
RANK_FLAGS = ("--num_inference_steps", 1)
SHARED = (*RANK_FLAGS, "--placement", "shared")
WAVES = (
    {"wan_ulysses2": SHARED, "wan_eager": GRAPH_FLAGS, "wan_cudagraph": GRAPH_FLAGS},
    {"wan_ring2": SHARED, "wan_compile": GRAPH_FLAGS, "wan_flash": RANK_FLAGS},
    {"wan_compile_cudagraph": GRAPH_FLAGS, "wan_stock": RANK_FLAGS},
)
PAIRS = (
    ("wan_cudagraph", "wan_eager"),
    ("wan_compile_cudagraph", "wan_compile"),
    ("wan_compile_cudagraph", "wan_eager"),
    ("wan_compile", "wan_eager"),
    ("wan_ulysses2", "wan_flash"),
    ("wan_ring2", "wan_flash"),
    ("wan_stock", "wan_flash"),
)


def final_latents(preset, flags):
    # A home of its own, or the queue would keep the runs apart.
    with tempfile.TemporaryDirectory() as home:
        common = ("--scope", "denoise", "--repeats", 1, "--warmup_steps", 0, "--no-check")
        result = run_preset(preset, *common, *flags, env=os.environ | {"VIDBENCH_HOME": home})
        return np.load(f"{result['folder']}/latents.npy") if result["status"] == "ok" else np.nan


def main():
    latents = {}
    with ThreadPoolExecutor() as pool:
        for wave in WAVES:
            latents |= zip(wave, pool.map(final_latents, wave, wave.values()), strict=True)
    print("| Run | Against | Relative error of the latents |\n| --- | --- | --- |")
    for name, reference in PAIRS:
        error = np.linalg.norm(latents[name] - latents[reference]) / np.linalg.norm(latents[reference])
        print(f"| `{name}` | `{reference}` | {error:.2g} |")


if __name__ == "__main__":
    main()
