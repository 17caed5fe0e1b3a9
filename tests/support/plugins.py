"""Plugins that tests give to the worker: faults to find, and behaviour to observe."""

import os
import signal
import time
from pathlib import Path

import torch

from runner.worker.attention.layer import Attention

FAULT_STEP = 2


def plugin(name):
    return f"{Path(__file__)}:{name}"


def _at_step(pipeline, step, action, rank=None):
    """Acts as `step` of the first timed repeat begins. The warm-up must be shorter than that."""

    def hook(module, args):
        if pipeline.scheduler.step_index == step and rank in (None, int(os.environ["RANK"])):
            action()

    pipeline.transformer.register_forward_pre_hook(hook)


def swap_shards(pipeline):
    class Swapped(Attention):
        def over_video(self, query, key, value, *rest):
            gathered = self.mesh.gather(value, 1).roll(value.shape[1], 1)
            return super().over_video(query, key, self.mesh.split(gathered, 1), *rest)

    for processor in pipeline.transformer.attn_processors.values():
        processor.attention.__class__ = Swapped


def force_recompile(pipeline):
    _at_step(pipeline, FAULT_STEP, lambda: setattr(pipeline.transformer.blocks[0].norm1, "eps", 2e-6))


def break_graph(pipeline):
    pipeline.transformer.blocks[0].ffn.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())


def new_pipeline_that_predicts_zero(pipeline):
    torch.nn.init.zeros_(pipeline.transformer.proj_out.weight)
    torch.nn.init.zeros_(pipeline.transformer.proj_out.bias)
    return type(pipeline)(**pipeline.components)


def raise_on_rank_1(pipeline):
    def fail():
        raise ValueError("planted [/fault]")

    _at_step(pipeline, FAULT_STEP, fail, rank=1)


def kill_rank_1(pipeline):
    _at_step(pipeline, FAULT_STEP, lambda: os.kill(os.getpid(), signal.SIGKILL), rank=1)


def stall(pipeline):
    _at_step(pipeline, FAULT_STEP, lambda: time.sleep(600))
