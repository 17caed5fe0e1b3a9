"""Changes a LoRA of rank 64 on Wan 5B 20 times after `apply`, through diffusers' own calls, and times each change.

It exits 1 if a change compiles anything, or if the weights are then not those of one fresh merge.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from torch._dynamo.utils import counters

import vidbench
from runner.preflight.machine import probe_machine
from runner.preflight.resolve import resolve
from runner.worker.device import Device
from runner.worker.loading import load_pipeline
from runner.worker.workload import Workload
from tests.support.recipe_files import draw_lora, save_lora
from vidbench.settings.presets import load_preset

CHANGES, FILES = 20, 3


def main(preset="wan_fast"):
    machine = probe_machine()
    settings, model = resolve(load_preset("wan_stock").layers, {"weights": "random", "num_frames": 5}, machine)
    device = Device(machine.accelerator or "cpu")
    pipeline, workload = load_pipeline(settings, model, device.torch), Workload(settings, model, device.torch)

    def timed(change):
        device.synchronize()
        began = time.perf_counter()
        change()
        device.synchronize()
        return time.perf_counter() - began

    def replace_with(file):
        pipeline.unload_lora_weights()
        pipeline.load_lora_weights(file.parent, weight_name=file.name, adapter_name="style")

    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{seed}.safetensors") for seed in range(FILES)]
        for seed, file in enumerate(files):
            save_lora(draw_lora(pipeline.transformer, seed, rank=64), "diffusers", file)
        pipeline = vidbench.apply(pipeline, preset)
        without, graphs = workload.run(pipeline, 1).latents, counters["stats"]["unique_graphs"]
        print(f"The first LoRA: {timed(lambda: replace_with(files[CHANGES % FILES])):.2f} s")
        fresh = {name: one.clone() for name, one in pipeline.transformer.state_dict().items()}
        replacing, weighing = [], []
        for change in range(1, CHANGES + 1):
            weighing.append(timed(lambda: pipeline.set_adapters(["style"], [0.5])))
            replacing.append(timed(lambda: replace_with(files[change % FILES])))  # noqa: B023
    for name, seconds in {"Another file": replacing, "Another strength": weighing}.items():
        print(f"{name}: {median(seconds):.2f} s, and {max(seconds):.2f} at most")
    found = {
        "takes effect": not torch.equal(workload.run(pipeline, 1).latents, without),
        "compiles nothing": counters["stats"]["unique_graphs"] == graphs,
        "as one fresh merge": all(one.equal(fresh[name]) for name, one in pipeline.transformer.state_dict().items()),
    }
    print(found)
    sys.exit(not all(found.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
