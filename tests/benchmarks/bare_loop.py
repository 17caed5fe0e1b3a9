"""Times Wan's stock pipeline with nothing of vidbench in the loop. Prints the step times in ms as JSON."""

import argparse
import itertools
import json

import torch

from runner.settings.machine import Machine
from runner.settings.presets import load_preset
from runner.settings.resolve import resolve
from runner.worker.loading import load_pipeline
from runner.worker.workload import Workload


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--size", default="full")
    options = parser.parse_args()

    # The same weights and inputs as vidbench's, because a power-limited card's speed depends on the data.
    settings, model = resolve(load_preset("wan_stock").layers, {"weights": "random", "size": options.size}, Machine())
    device = torch.device("cuda")
    pipeline, workload = load_pipeline(settings, model, device), Workload(settings, model, device)
    marks = []

    def mark(pipeline, step, timestep, tensors):
        marks.append(torch.cuda.Event(enable_timing=True))
        marks[-1].record()
        return tensors

    pipeline(**workload.arguments(1), output_type="latent")
    # A callback gives no start for the first step, so that step serves as more warm-up.
    pipeline(**workload.arguments(options.steps + 1), output_type="latent", callback_on_step_end=mark)
    torch.cuda.synchronize()
    print(json.dumps([start.elapsed_time(end) for start, end in itertools.pairwise(marks)]))


if __name__ == "__main__":
    main()
