"""Starts runs that are meant to end badly, and finds their processes without the product's help."""

import os
from contextlib import suppress

import psutil
import torch

from runner.results.store.folders import load_history
from tests.support.plugins import FAULT_STEP, plugin
from tests.support.program import QUICK, is_gone, start, wait_until


def on_this_device(preset):
    on_a_gpu = ["--device=cuda", *["--placement=shared"] * (preset != "wan_stock")]
    return ["--preset", preset, "--tiny", *on_a_gpu * torch.cuda.is_available()]


def start_with(fault, *flags, preset="wan_stock", **options):
    return start(*on_this_device(preset), *QUICK, "--plugin", plugin(fault), "--json", *flags, **options)


def stalled_run():
    return wait_until(lambda: [run for run in load_history().results if sum(map(len, run.step_ms)) == FAULT_STEP])[0]


def processes_in(home):
    """Whatever was started with this home, or with one inside it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (process.environ().get("VIDBENCH_HOME", "") + os.sep).startswith(f"{home}{os.sep}"):
                found.append(process)
    return [process for process in found if not is_gone(process.pid)]


def torchrun_of(supervisor):
    [torchrun] = [one for one in psutil.Process(supervisor.pid).children() if "torch.distributed.run" in one.cmdline()]
    return torchrun
