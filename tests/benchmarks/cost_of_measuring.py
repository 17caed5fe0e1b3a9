"""Measures what streaming, NVML and a following dashboard add to Wan 5B's steps, against a bare diffusers loop."""

import argparse
from statistics import mean, stdev

from tests.benchmarks.running import bare_step_ms, run_preset
from tests.support.terminal import following
from vidbench.settings.values import as_flags

# Neither side decodes or checks, so both heat the card alike.
MEASUREMENT = {"repeats": 1, "scope": "denoise", "check": False}
SHORT = {"num_frames": 1, "guidance_scale": 1.0, "num_inference_steps": 150, "warmup_steps": 10}
STEPS = {
    "full": {"num_inference_steps": 4, "warmup_steps": 1},
    "graph": SHORT | {"height": 704, "width": 640, "cudagraph": True},
    # The host sets the pace here, and processes differ by 5% by themselves.
    "eager": SHORT | {"height": 256, "width": 256},
}


def watched_step_ms(settings):
    with following("wan_stock"):
        return run_preset("wan_stock", *as_flags(settings))["median_step_ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.set_defaults(steps="graph")
    parser.add_argument("--full", dest="steps", action="store_const", const="full", help="steps of the full size")
    parser.add_argument("--eager", dest="steps", action="store_const", const="eager", help="short ones with no graph")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    settings, costs = STEPS[options.steps] | MEASUREMENT, []
    for round_index in range(options.rounds):
        # The sides take turns to go first, so that a card that drifts favours neither.
        sides = (watched_step_ms, bare_step_ms) if round_index % 2 else (bare_step_ms, watched_step_ms)
        step_ms = {side: side(settings) for side in sides}
        costs.append(step_ms[watched_step_ms] / step_ms[bare_step_ms] - 1)
        print(f"bare loop {step_ms[bare_step_ms]:.2f} ms, vidbench {step_ms[watched_step_ms]:.2f} ms", flush=True)
    error = f", with a standard error of {stdev(costs) / len(costs) ** 0.5:.2%}" if len(costs) > 1 else ""
    print(f"Cost of measuring: {mean(costs):+.2%}{error}")


if __name__ == "__main__":
    main()
