"""Holds a family's fast preset against diffusers' best own options on one GPU, at full size with random weights.

Those are compiled blocks, with FlashAttention-3 wherever there is no mask and cuDNN elsewhere.
"""

import argparse
from pathlib import Path
from statistics import median

from runner.results.analysis.kernel_classes import CLASSES, ms_a_step
from runner.results.store.folders import open_run
from runner.results.text import gib, number
from tests.benchmarks.running import bare_step_ms, run_preset
from vidbench.settings.values import as_flags


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", help="such as ltx2")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--scope", default="pipeline")
    parser.add_argument("--profile", action="store_true", help="in a second repeat")
    options = parser.parse_args()
    # MiniMax-H3's second step has one more timestep than its first, and compiles anew.
    settings = {"num_inference_steps": options.steps, "warmup_steps": 2 if options.family == "h3" else 1}

    flags = ["--scope", options.scope, "--repeats", 1 + options.profile, "--profile", options.profile]
    ours = run_preset(f"{options.family}_fast", *as_flags(settings), *flags)
    if not ours["step_ms"]:
        raise SystemExit(1)
    step_ms, check = median(ours["step_ms"][0]), ours["check"]
    print(f"{options.family}_fast: {step_ms:.1f} ms a step, decode {number(ours['decode_s'])} s", end=", ")
    print(f"compile {number(ours['compile_s'])} s, peak {gib(ours['peak_memory_bytes'])} GiB, {check['verdict']}")
    print(
        {one["name"]: number(one["error"]) for one in check["measures"]}, check["reason"], *ours["warnings"], flush=True
    )
    if options.profile:
        run = open_run(Path(ours["folder"]))
        print({name: number(ms_a_step(run, name)) for name in CLASSES}, flush=True)
    best_ms = bare_step_ms(settings, "--preset", f"{options.family}_stock", "--compile", "--fa3")
    print(f"diffusers' best: {best_ms:.1f} ms a step, which is {best_ms / step_ms:.3f} times as long")


if __name__ == "__main__":
    main()
