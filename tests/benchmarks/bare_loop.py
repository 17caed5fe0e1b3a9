"""Times a pipeline in a user's own loop, with none of vidbench's measuring. Prints the step times in ms as JSON."""

import argparse
import itertools
import json
import re

from diffusers.models import attention_dispatch

import vidbench
from runner.preflight.machine import probe_machine
from runner.preflight.resolve import resolve
from runner.worker.device import Device
from runner.worker.loading import load_pipeline
from runner.worker.workload import Workload
from vidbench.attention.choice import choose_kernel
from vidbench.attention.providers import load_kernel_module
from vidbench.pipelines.schedulers import intercepting_updates
from vidbench.settings.presets import load_preset

_MASKED = {"LTX2VideoTransformer3DModel": "attn2", "HunyuanVideoTransformer3DModel": "."}


def use_flash_attention_3(transformer, machine):
    """diffusers looks only for the makers' build, so it is handed whichever build vidbench's presets get."""
    _, module = choose_kernel("fa3", "bfloat16", machine.gpus[:1], machine)
    attention_dispatch.flash_attn_3_func = load_kernel_module(module).flash_attn_func
    attention_dispatch._CAN_USE_FLASH_ATTN_3 = True
    transformer.set_attention_backend("_flash_3")
    # That backend refuses a mask.
    masked = _MASKED.get(type(transformer).__name__, "^$")
    for name, processor in transformer.attn_processors.items():
        if re.search(masked, name):
            processor._attention_backend = attention_dispatch.AttentionBackendName._NATIVE_CUDNN


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="wan_stock", help="gives the model and the workload")
    parser.add_argument("--settings", type=json.loads, default={"num_inference_steps": 4}, help="over the preset's")
    parser.add_argument("--apply", metavar="PRESET", help="for vidbench.apply")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--fa3", action="store_true")
    options = parser.parse_args()

    # The same weights and inputs as vidbench's, because a power-limited card's speed depends on the data.
    machine = probe_machine()
    settings, model = resolve(load_preset(options.preset).layers, options.settings | {"weights": "random"}, machine)
    device = Device(machine.accelerator or "cpu")
    pipeline, workload = load_pipeline(settings, model, device.torch), Workload(settings, model, device.torch)
    if options.apply:
        pipeline = vidbench.apply(pipeline, options.apply)
    if options.fa3:
        use_flash_attention_3(pipeline.transformer, machine)
    if options.compile:
        pipeline.transformer.compile_repeated_blocks(dynamic=False)
    if settings.cudagraph:
        pipeline = vidbench.apply(pipeline, cudagraph=True)
    marks = []

    def mark(scheduler, step, args, kwargs):
        output = step(*args, **kwargs)
        if scheduler is pipeline.scheduler:
            marks.append(device.mark())
        return output

    # An update gives no start for the first step, so that step is the last of the warm-up.
    with intercepting_updates(pipeline, mark):
        workload.run(pipeline, settings.warmup_steps + settings.num_inference_steps)
    device.synchronize()
    timed = marks[settings.warmup_steps - 1 :]
    print(json.dumps([start.elapsed_time(end) for start, end in itertools.pairwise(timed)]))


if __name__ == "__main__":
    main()
