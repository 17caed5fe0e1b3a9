"""Plugins that tests give to the worker: faults to find, and behaviour to observe."""

import os
import time
from functools import wraps
from pathlib import Path

import torch

from tests.support import mishaps
from tests.support.mishaps import FAULT_STEP, at_step


def plugin(name):
    return f"{mishaps.__file__ if hasattr(mishaps, name) else __file__}:{name}"


def _ask_for_a_petabyte(pipeline):
    torch.empty(2**50, dtype=torch.uint8, device=pipeline.transformer.device)


def do_nothing(pipeline):
    pass


def nan_in_one_step(pipeline):
    def spoil(module, args, output):
        return (output[0] * torch.nan,) if pipeline.scheduler.step_index == FAULT_STEP else None

    pipeline.transformer.register_forward_hook(spoil)


def require_both_warmed(pipeline):
    warmed = set()

    def note(module, args):
        if len(pipeline.scheduler.timesteps) == 2:
            warmed.add(module)
        assert module in warmed

    for transformer in (pipeline.transformer, pipeline.transformer_2):
        transformer.register_forward_pre_hook(note)


def require_solver_warmed(pipeline):
    solve = torch.linalg.solve

    def first_solve(*args):
        torch.linalg.solve = solve
        assert len(pipeline.scheduler.timesteps) == 2
        return solve(*args)

    torch.linalg.solve = first_solve


def slow_rank_1(pipeline):
    if os.environ["RANK"] == "1":
        pipeline.transformer.blocks[1].register_forward_pre_hook(lambda *_: time.sleep(0.5))


def exhaust_recompiles(pipeline):
    torch._dynamo.config.recompile_limit = 1
    pipeline.transformer.blocks[1].norm1.eps *= 1.001


def force_recompile(pipeline):
    at_step(pipeline, FAULT_STEP, lambda: setattr(pipeline.transformer.blocks[0].norm1, "eps", 2e-6))


def break_graph(pipeline):
    pipeline.transformer.blocks[0].ffn.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())


def new_pipeline_that_predicts_zero(pipeline):
    torch.nn.init.zeros_(pipeline.transformer.proj_out.weight)
    torch.nn.init.zeros_(pipeline.transformer.proj_out.bias)
    return type(pipeline)(**pipeline.components)


def hang_the_gpu_of_rank_1(pipeline):
    at_step(pipeline, FAULT_STEP, lambda: torch.cuda._sleep(2**42), rank=1)


def exhaust_memory(pipeline):
    at_step(pipeline, FAULT_STEP, lambda: _ask_for_a_petabyte(pipeline))


def exhaust_memory_in_decode(pipeline):
    pipeline.vae.decoder.register_forward_pre_hook(lambda *_: _ask_for_a_petabyte(pipeline))


def slow_steps(pipeline):
    """Leaves the CPU free, as a GPU would, and notes when each step ends."""
    step = pipeline.scheduler.step

    @wraps(step)
    def slow_step(*args, **kwargs):
        time.sleep(0.6)
        if os.environ["RANK"] == "0":
            with Path(os.environ["STEP_ENDS"]).open("a") as file:
                print(time.time(), file=file)
        return step(*args, **kwargs)

    pipeline.scheduler.step = slow_step


def break_the_decoder(pipeline):
    pipeline.vae.decoder.conv_out.bias.data += 0.02


def require_less_work(pipeline):
    """Fails the run unless the first self-attention gets one sample, and cross-attention a short text."""

    def one_sample(layer, args):
        assert len(args[0]) == 1

    def short_text(layer, args):
        assert args[0].shape[1] < 512

    pipeline.transformer.blocks[0].attn1.to_q.register_forward_pre_hook(one_sample)
    pipeline.transformer.blocks[1].attn2.to_k.register_forward_pre_hook(short_text)


def restore_stock_attention(pipeline):
    from diffusers.models.transformers.transformer_wan import WanAttnProcessor

    pipeline.transformer.set_attn_processor(WanAttnProcessor())


def turn_the_vocoder_down(pipeline):
    pipeline.vocoder.register_forward_hook(lambda _, args, sound: sound * 0.9)


def spoil_the_last_audio_pass(pipeline):
    def spoil(module, args, output):
        return (output[0], output[1] * 0.9) if pipeline.scheduler.step_index == 2 else None

    pipeline.transformer.register_forward_hook(spoil)


def overshoot_the_audio(pipeline):
    step = pipeline.audio_scheduler.step
    pipeline.audio_scheduler.step = lambda prediction, *args, **kwargs: step(prediction * 1.1, *args, **kwargs)


def spoil_the_second_chunk(pipeline):
    def spoil(module, args, kwargs, output):
        return (output[0] * 0.9,) if kwargs["latents_history_short"].any() else None

    pipeline.transformer.register_forward_hook(spoil, with_kwargs=True)


def count_the_first_blocks_passes(pipeline):
    """Fails the run unless LTX-2's first block makes three of a step's four passes."""
    samples = []
    pipeline.transformer.transformer_blocks[0].ff.register_forward_pre_hook(
        lambda _, args: samples.append(len(args[0]))
    )

    def check(module, args, kwargs, output):
        if kwargs["isolate_modalities"]:
            assert samples == [2, 1]
            samples.clear()

    pipeline.transformer.register_forward_hook(check, with_kwargs=True)
