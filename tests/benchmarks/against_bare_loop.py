"""Measures a bare diffusers loop and some presets, one after another on one GPU, with random weights."""

import argparse
import json
import subprocess
import sys
from statistics import median

from runner.results.text import gib, number
from tests.benchmarks.running import run_preset


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to each run.")
    parser.add_argument("--presets", nargs="+", default=["wan_stock", "wan_fast"])
    parser.add_argument("--steps", default="4")
    options, flags = parser.parse_known_args()

    bare = subprocess.check_output([sys.executable, "-m", "tests.benchmarks.bare_loop", "--steps", options.steps])
    bare_ms = median(json.loads(bare.splitlines()[-1]))
    print("| Run | Median step, ms | Bare loop's step over it | Compile, s | Peak while denoising, GiB |")
    print("| --- | --- | --- | --- | --- |")
    print(f"| bare loop | {number(bare_ms)} | 1 | | |", flush=True)
    for preset in options.presets:
        result = run_preset(
            preset, "--num_inference_steps", options.steps, "--repeats", 1, "--scope", "denoise", "--no-check", *flags
        )
        if step_ms := result["median_step_ms"]:
            figures = (number(result["compile_s"]), gib(result["peak_denoise_memory_bytes"]))
            print(f"| `{preset}` | {number(step_ms)} | {bare_ms / step_ms:.3f} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
