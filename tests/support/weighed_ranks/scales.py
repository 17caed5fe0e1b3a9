"""Notes what a real rank's memory grows by, from the start of loading until its weights are in their place."""

import gc
import json
import os
import threading
from pathlib import Path

import diffusers
import psutil
import torch
import torch.distributed.fsdp
import transformers

from runner.worker import benchmark
from runner.worker.check.output_check import OutputCheck

# Importing these later would count as weights.
_IMPORTED = (diffusers.WanPipeline, diffusers.UniPCMultistepScheduler, transformers.UMT5EncoderModel)


def private_bytes():
    """A file's mapped pages are left out: all ranks share them, and the system can drop them."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def weigh_this_rank():
    load, probe = benchmark.load_pipeline, OutputCheck.probe_attention
    samples, placed = [], threading.Event()

    def sample():
        while not placed.wait(0.002):
            samples.append(private_bytes())

    def load_pipeline(*args):
        samples.append(private_bytes())
        threading.Thread(target=sample, daemon=True).start()
        return load(*args)

    def probe_attention(check, pipeline, *args):
        placed.set()
        gc.collect()
        samples.append(now := private_bytes())
        weights = [getattr(one, "_local_tensor", one) for one in pipeline.transformer.parameters()]
        found = {
            "weights": sum(one.untyped_storage().nbytes() for one in weights),
            "card": torch.cuda.memory_allocated() if weights[0].is_cuda else None,
            "host": now - samples[0],
            "host_peak": max(samples) - samples[0],
        }
        Path(os.environ["WEIGHED_RANKS"], f"{os.environ['RANK']}.json").write_text(json.dumps(found))
        return probe(check, pipeline, *args)

    benchmark.load_pipeline, OutputCheck.probe_attention = load_pipeline, probe_attention
