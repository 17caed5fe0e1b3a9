"""Measures what streaming, NVML and a following dashboard add to very short steps, against a bare diffusers loop.

Both sides replay Wan 5B as a CUDA graph. Without one the host sets the pace, and processes differ by 5% by themselves.
"""

import argparse
from statistics import median

from runner.settings.values import as_flags
from tests.benchmarks.running import bare_step_ms, run_preset
from tests.support.terminal import following

SHORT_STEPS = {"num_frames": 1, "height": 704, "width": 640, "guidance_scale": 1.0}
MEASUREMENT = {"num_inference_steps": 150, "warmup_steps": 10, "repeats": 1, "scope": "denoise", "check": False}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--eager", action="store_true", help="no graph, at 256 × 256")
    options = parser.parse_args()
    pace = {"height": 256, "width": 256} if options.eager else {"cudagraph": True}
    settings, bare, measured = SHORT_STEPS | MEASUREMENT | pace, [], []
    for _ in range(options.rounds):
        bare.append(bare_step_ms(settings))
        with following("wan_stock"):
            measured.append(run_preset("wan_stock", *as_flags(settings))["median_step_ms"])
        print(f"bare loop {bare[-1]:.2f} ms, vidbench {measured[-1]:.2f} ms", flush=True)
    print(f"Cost of measuring, by the medians: {median(measured) / median(bare) - 1:+.1%}")


if __name__ == "__main__":
    main()
