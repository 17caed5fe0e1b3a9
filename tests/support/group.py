"""Runs many plans through the worker's code in one torchrun group, because starting a group is the slow part."""

import os
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from runner.events import Checked, EventStream, Observed, encode_event
from runner.home import child_environment
from runner.settings.plan import Plan
from runner.settings.preflight import preflight
from runner.settings.presets import Preset
from runner.settings.values import parse_values
from tests.support.checkpoints import workload_of

RANKS = 4


def plan_for(machine, folder=None, **settings):
    values = {"scope": "denoise", "warmup_steps": 0, "repeats": 1} | settings
    return preflight(Preset("test", Path("test.toml"), "", ()), parse_values(values, "test", folder), machine)


@dataclass
class Outcome:
    folder: Path

    @property
    def latents(self):
        self._raise_if_failed()
        return np.load(self.folder / "latents.npy")

    @property
    def check(self):
        [checked] = self.events(Checked)
        return checked

    @property
    def facts(self):
        return {name: fact for observed in self.events(Observed) for name, fact in observed.facts.items()}

    def events(self, kind):
        self._raise_if_failed()
        return [event for event in EventStream().feed((self.folder / "events").read_bytes()) if isinstance(event, kind)]

    def _raise_if_failed(self):
        assert not (self.folder / "error").exists(), (self.folder / "error").read_text()


def run_cases(cases, machine, checkpoint, folder, timeout_s=1500):
    """A case is named CHECKPOINT-ANYTHING, and holds the settings that it changes."""
    plans = {
        name: plan_on_checkpoint(machine, checkpoint(name.partition("-")[0]), settings)
        for name, settings in sorted(cases.items())
    }
    return _run_in_group(plans, folder, timeout_s)


def plan_on_checkpoint(machine, saved, settings):
    base = workload_of(saved.name, saved) | {"model_id": str(saved), "dtype": "float32"}
    return plan_for(machine, saved, **base | settings)


def _run_in_group(plans, folder, timeout_s):
    (folder / "plans.json").write_bytes(msgspec.json.encode(plans))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(RANKS)]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file", "--rdzv-endpoint", str(folder / "rdzv")]
    variables = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    log = folder / "log"
    finished = subprocess.run(
        [*torchrun, *rendezvous, "--local-addr", "127.0.0.1", "-m", "tests.support.group", str(folder)],
        env=child_environment() | variables,
        stdout=log.open("wb"),
        stderr=subprocess.STDOUT,
        timeout=timeout_s,
    )
    assert finished.returncode == 0, log.read_text()[-6000:]
    return {name: Outcome(folder / name) for name in plans}


def _claim(path):
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _serve(folder):
    import torch
    import torch.distributed as dist

    from runner.worker.benchmark import measure
    from runner.worker.device import Device
    from runner.worker.measure.compile_events import watch_compiler
    from runner.worker.measure.timeline import Timeline

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", init_method=f"file://{folder / 'store'}", rank=rank, world_size=RANKS)
    plans = msgspec.json.decode((folder / "plans.json").read_bytes(), type=dict[str, Plan])
    sent = []
    device = Device("cuda", 0) if any(plan.gpus for plan in plans.values()) else Device("cpu")
    timeline = Timeline(device, rank, sent.append)
    watch_compiler(timeline)
    # One-rank plans go to whichever rank is free, the slow ones first. A layout of two runs twice, side by side.
    for name, plan in sorted(
        plans.items(), key=lambda item: (-item[1].actual.processes, item[1].actual.compile_mode == "none")
    ):
        alone = plan.actual.processes == 1
        if alone and not _claim(folder / f"{name}.claimed"):
            continue
        timeline.rank = 0 if alone else rank
        (folder / name).mkdir(exist_ok=True)
        sent.clear()
        torch._dynamo.reset()
        torch._dynamo.config.recompile_limit = 8
        torch.set_float32_matmul_precision("highest")
        print(f"{time.strftime('%X')} rank {rank}: {name}", flush=True)
        try:
            measure(plan, timeline, folder / name)
        except Exception:
            (folder / name / "error").write_text(traceback.format_exc())
            if not alone:
                raise  # The other ranks would wait for this one for ever.
            continue
        if timeline.rank == 0:
            (folder / name / "events").write_bytes(b"".join(map(encode_event, sent)))
    dist.barrier()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
