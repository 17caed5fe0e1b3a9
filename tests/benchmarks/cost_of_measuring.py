"""Measures what streaming, NVML and a following dashboard add to very short steps, against a bare diffusers loop.

At this shape the host and not the GPU sets the pace, so any work in the worker's process shows in full.
"""

import argparse
from statistics import median

from tests.benchmarks.running import as_flags, bare_step_ms, run_preset
from tests.support.terminal import following

SHORT_STEPS = {"num_frames": 1, "height": 256, "width": 256, "guidance_scale": 1.0, "num_inference_steps": 150}
MEASUREMENT = {"warmup_steps": 10, "repeats": 1, "scope": "denoise", "check": False}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    settings, bare, measured = SHORT_STEPS | MEASUREMENT, [], []
    for _ in range(parser.parse_args().rounds):
        bare.append(bare_step_ms(settings))
        with following("wan_stock"):
            measured.append(run_preset("wan_stock", *as_flags(settings))["median_step_ms"])
        print(f"bare loop {bare[-1]:.2f} ms, vidbench {measured[-1]:.2f} ms", flush=True)
    print(f"Cost of measuring, by the medians: {median(measured) / median(bare) - 1:+.1%}")


if __name__ == "__main__":
    main()
