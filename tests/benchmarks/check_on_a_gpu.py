"""Measures the output check's errors on one 80 GB GPU: for planted faults, and for right and lossy settings.

The runs overlap to save time, so their timings mean nothing. Names on the command line select runs by their start.
"""

import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

from runner.results.text import gib
from tests.benchmarks.running import run_preset
from tests.support.late_faults import shortcut
from tests.support.wrong_outputs import fault

SHARED = ("--placement", "shared")
SHORT = ("--num_frames", 33)
DECODED = ("--scope", "pipeline")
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
    **{
        f"late fault: {name}": ("wan_stock", ("--num_inference_steps", 3, "--plugin", shortcut(name)), 24)
        for name in ("stale_last_block", "same_text_late", "stored_keys_and_values")
    },
    "wan_a14b": ("wan_a14b", DECODED, BUDGET_GIB),
    "wan_i2v": ("wan_i2v", DECODED, 48),
    "vace_stock": ("vace_stock", DECODED, 20),
    "wan_ring2": ("wan_ring2", SHARED, 36),
    "wan_ulysses2": ("wan_ulysses2", SHARED, 36),
    **{name: (name, (), 23) for name in ("wan_eager", "wan_flash", "wan_compile")},
    **{name: (name, (), 28) for name in ("wan_cudagraph", "wan_compile_cudagraph")},
    "wan_1_3b": ("wan_1_3b", (), 8),
    "wan_14b": ("wan_14b", ("--num_frames", 17), 34),
    "vace_ring2": ("vace_ring2", (*SHORT, *SHARED), 22),
    "lossy: sage": ("wan_stock", (*SHORT, "--attention_provider", "sage"), 15),
    "lossy: layerwise_casting": ("wan_stock", (*SHORT, "--layerwise_casting"), 15),
}


class Memory:
    def __init__(self):
        self.free, self.changed = BUDGET_GIB, threading.Condition()

    def add(self, change):
        with self.changed:
            self.changed.wait_for(lambda: self.free + change >= 0)
            self.free += change
            self.changed.notify_all()


def report(name, memory):
    preset, flags, needed = RUNS[name]
    memory.add(-needed)
    try:
        # A home of its own, or the queue would keep the runs apart.
        with tempfile.TemporaryDirectory() as home:
            common = ("--scope", "denoise", "--repeats", 1, "--warmup_steps", 0, "--num_inference_steps", 1)
            result = run_preset(preset, *common, *flags, env=os.environ | {"VIDBENCH_HOME": home})
    finally:
        memory.add(needed)
    cells = [
        f"{one['name']} {one['error'] if one['error'] is None else format(one['error'], '.2g')} "
        f"(limit {one['limit']:.2g}, stock {one['stock'] or 0:.2g})"
        for one in result["check"]["measures"]
    ]
    peak = f"peak {gib(result['peak_memory_bytes'])} GiB"
    print(f"| {name} | {result['check']['verdict']} | {' | '.join(cells)} | {peak} |", flush=True)


def main():
    names, memory = [name for name in RUNS if name.startswith(tuple(sys.argv[1:]) or "")], Memory()
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(report, names, [memory] * len(names)))


if __name__ == "__main__":
    main()
