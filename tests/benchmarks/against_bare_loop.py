"""Measures Wan 5B on one GPU with random weights: a bare diffusers loop, diffusers' best own options, and presets.

The presets run whole, with the output check, a cold compile cache, and a dashboard that follows them. Each then runs
in the bare loop too, through `vidbench.apply`.
"""

import argparse
import time
from pathlib import Path

from runner.events import StepEnded
from runner.preflight.machine import probe_machine
from runner.results.store.journal import JournalReader
from runner.results.text import gib, number
from tests.benchmarks.running import bare_step_ms, run_preset
from tests.support.terminal import following
from vidbench.attention.choice import usable_kernels
from vidbench.settings.values import as_flags

HEADINGS = ("Run", "Step, ms", "× stock", "Decode, s", "Compile, s", "Denoising, GiB", "First step, s", "Check")


def has_fa3():
    machine = probe_machine()
    return "fa3" in usable_kernels("bfloat16", machine.gpus[:1], machine)


def print_row(*cells):
    print("| " + " | ".join([*cells, *[""] * (len(HEADINGS) - len(cells))]) + " |", flush=True)


def measure_preset(preset, settings, stock_ms=None):
    cold = [] if stock_ms is None else ["--compile_cache", "cold"]
    with following(preset):
        began = time.time()
        result = run_preset(preset, *as_flags(settings), *cold)
    if not (step_ms := result["median_step_ms"]):
        return None
    journal = JournalReader(Path(result["folder"])).catch_up()
    first_step_s = next(event.at for event in journal if isinstance(event, StepEnded)) - began
    print_row(
        *(f"`{preset}`", f"{step_ms:.1f}", f"{(stock_ms or step_ms) / step_ms:.3f}"),
        *(number(result["decode_s"]), number(result["compile_s"]), gib(result["peak_denoise_memory_bytes"])),
        *(number(first_step_s), result["check"]["verdict"]),
    )
    return step_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="*", default=["wan_fast", "wan_fp8"], help="compiled ones, after wan_stock")
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    settings = {"num_inference_steps": options.steps, "warmup_steps": 1, "repeats": 1}

    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    # On both sides of stock, because the card slows as it warms.
    before = bare_step_ms(settings)
    stock_ms = measure_preset("wan_stock", settings)
    print_row("Bare loop, before", f"{before:.1f}", f"{stock_ms / before:.3f}")
    best = ("--compile", "--fa3") if has_fa3() else ("--compile",)
    for name, flags in {"Bare loop, after": (), f"Bare loop with {' '.join(best)}": best}.items():
        step_ms = bare_step_ms(settings, *flags)
        print_row(name, f"{step_ms:.1f}", f"{stock_ms / step_ms:.3f}")
    for preset in options.presets:
        measure_preset(preset, settings, stock_ms)
        step_ms = bare_step_ms(settings, "--apply", preset)
        print_row(f"Bare loop with `apply(pipe, {preset!r})`", f"{step_ms:.1f}", f"{stock_ms / step_ms:.3f}")


if __name__ == "__main__":
    main()
