"""Plugins that end or stall a rank. They need no torch, so a rank without a model can have them too."""

import os
import signal
import subprocess
import time

FAULT_STEP = 2


def at_step(pipeline, step, action, rank=None):
    """Acts as `step` of the first timed repeat begins. The warm-up must be shorter than that."""

    def hook(module, args):
        if pipeline.scheduler.step_index == step and rank in (None, int(os.environ["RANK"])):
            action()

    pipeline.transformer.register_forward_pre_hook(hook)


def raise_on_rank_1(pipeline):
    def fail():
        raise ValueError("planted [/fault]")

    at_step(pipeline, FAULT_STEP, fail, rank=1)


def _once_reported(end, *arguments):
    time.sleep(0.5)  # A GPU's steps are read a moment after they end.
    end(*arguments)


def kill_rank_1(pipeline):
    at_step(pipeline, FAULT_STEP, lambda: _once_reported(os.kill, os.getpid(), signal.SIGKILL), rank=1)


def exit_rank_1(pipeline):
    at_step(pipeline, FAULT_STEP, lambda: _once_reported(os._exit, 0), rank=1)


def hang_rank_1(pipeline):
    def stuck_in_a_plugin():
        time.sleep(600)

    at_step(pipeline, FAULT_STEP, stuck_in_a_plugin, rank=1)


def leak_the_token(pipeline):
    def fail():
        print("logging in with", os.environ["HF_TOKEN"])
        raise ValueError(f"refused {os.environ['HF_TOKEN']}")

    at_step(pipeline, FAULT_STEP, fail)


def stall(pipeline):
    """Is as hard to end as it can be: deaf to SIGTERM, and with a child that has left its parent and its session."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True, check=True)
    at_step(pipeline, FAULT_STEP, lambda: time.sleep(600))
