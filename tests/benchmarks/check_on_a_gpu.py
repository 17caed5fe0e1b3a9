"""Measures the output check's errors on one 80 GB GPU: for planted faults, and for right and lossy settings.

The runs overlap to save time, so their timings mean nothing. Names on the command line select runs by their start.
"""

import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.running import run_preset
from tests.support.wrong_outputs import fault

SHARED = ("--placement", "shared")
SHORT = ("--num_frames", 33)
BUDGET_GIB = 72

# Each is a preset, its flags, and the GiB that it needs.
RUNS = {
    "fault: shards swapped": ("wan_ulysses2", (*SHARED, "--plugin", fault("swap_shards")), 36),
    "fault: half the keys": ("wan_flash", ("--plugin", fault("drop_half_the_keys")), 22),
    "fault: stale output": ("wan_cudagraph", ("--plugin", fault("stale_output")), 22),
    "fault: prompt ignored": ("wan_fast", ("--plugin", fault("ignore_the_prompt")), 22),
    "fault: NaN": ("wan_flash", ("--plugin", fault("one_nan")), 22),
    "fault: LTX mask ignored": ("ltx_stock", ("--plugin", fault("ignore_the_mask")), 30),
    "fault: Hunyuan mask ignored": ("hunyuan_stock", (*SHORT, "--plugin", fault("ignore_the_mask")), 24),
    **{name: (name, SHORT, 15) for name in ("wan_eager", "wan_cudagraph", "wan_compile", "wan_compile_cudagraph")},
    "wan_flash": ("wan_flash", SHORT, 15),
    "wan_ring2": ("wan_ring2", (*SHORT, *SHARED), 30),
    "wan_ulysses2_compile": ("wan_ulysses2_compile", (*SHORT, *SHARED), 30),
    "hunyuan_trim": ("hunyuan_trim", SHORT, 24),
    "vace_ring2": ("vace_ring2", (*SHORT, *SHARED), 22),
    "wan_i2v, auto": ("wan_i2v", ("--num_frames", 9, "--attention_provider", "auto"), 40),
    "lossy: sage": ("wan_stock", (*SHORT, "--attention_provider", "sage"), 15),
    "lossy: layerwise_casting": ("wan_stock", (*SHORT, "--layerwise_casting"), 15),
}


class Memory:
    def __init__(self):
        self.free, self.changed = BUDGET_GIB, threading.Condition()

    def add(self, gib):
        with self.changed:
            self.changed.wait_for(lambda: self.free + gib >= 0)
            self.free += gib
            self.changed.notify_all()


def report(name, memory):
    preset, flags, gib = RUNS[name]
    memory.add(-gib)
    try:
        # A home of its own, or the queue would keep the runs apart.
        with tempfile.TemporaryDirectory() as home:
            common = ("--scope", "denoise", "--repeats", 1, "--warmup_steps", 0, "--num_inference_steps", 1)
            check = run_preset(preset, *common, *flags, env=os.environ | {"VIDBENCH_HOME": home})["check"]
    finally:
        memory.add(gib)
    cells = [
        f"{one['name']} {one['error'] if one['error'] is None else format(one['error'], '.2g')} "
        f"(limit {one['limit']:.2g}, stock {one['stock'] or 0:.2g})"
        for one in check["measures"]
    ]
    print(f"| {name} | {check['verdict']} | {' | '.join(cells)} |", flush=True)


def main():
    names, memory = [name for name in RUNS if name.startswith(tuple(sys.argv[1:]) or "")], Memory()
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(report, names, [memory] * len(names)))


if __name__ == "__main__":
    main()
