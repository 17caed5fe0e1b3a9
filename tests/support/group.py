"""Runs many plans through the worker's code in one torchrun group, because starting a group is the slow part."""

import gc
import os
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from runner.child_environment import child_environment
from runner.events import Checked, Observed, encode_event
from runner.framing import EventStream
from runner.preflight.calibration import plan_calibration
from runner.preflight.plan import Plan
from runner.preflight.planning import preflight
from tests.support.checkpoints import workload_of
from vidbench.settings.merging import SEVERAL_FOR_ONE
from vidbench.settings.presets import Preset
from vidbench.settings.values import parse_values

RANKS = 4
TIMEOUT_S = 1500


def plan_for(machine, folder=None, calibrates=False, **settings):
    values = {"scope": "denoise", "warmup_steps": 0, "repeats": 1} | settings
    decide = plan_calibration if calibrates else preflight
    return decide(Preset("test", Path("test.toml"), "", ()), parse_values(values, "test", folder), machine)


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


def run_cases(cases, machine, checkpoint, folder, timeout_s=TIMEOUT_S, **variables):
    """A case is named CHECKPOINT-ANYTHING, and holds its settings. With "traced" in its name, it skips Inductor."""
    plans = {
        name: plan_on_checkpoint(machine, checkpoint(name.partition("-")[0]), settings)
        for name, settings in sorted(cases.items())
    }
    return run_plans(plans, folder, timeout_s, **variables)


def run_plans(plans, folder, timeout_s=TIMEOUT_S, **variables):
    (folder / "plans.json").write_bytes(msgspec.json.encode(plans))
    with _start_torchrun(folder, variables) as torchrun:
        try:
            assert torchrun.wait(timeout_s) == 0, (folder / "log").read_text()[-6000:]
        finally:
            torchrun.terminate()
    return {name: Outcome(folder / name) for name in plans}


def plan_on_checkpoint(machine, saved, settings):
    base = workload_of(saved.name, saved) | {"model_id": str(saved), "dtype": "float32"}
    replaced = [one for several, one in SEVERAL_FOR_ONE.items() if several in settings]
    return plan_for(machine, saved, **{name: base[name] for name in base if name not in replaced} | settings)


def _start_torchrun(folder, variables):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(RANKS)]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file", "--rdzv-endpoint", str(folder / "rdzv")]
    defaults = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            [*torchrun, *rendezvous, "--local-addr", "127.0.0.1", "-m", "tests.support.group", str(folder)],
            env=child_environment() | defaults | variables,
            stdout=log,
            stderr=subprocess.STDOUT,
        )


def _take_only_idle_cores():
    """Other tests run meanwhile, and some of them set timeouts."""
    os.nice(19)
    # Where Linux shares the cores out by session, the session's niceness counts. torchrun gives each rank its own.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text("19")


def _claim(path):
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _turns(plans, rank, folder):
    """Each layout's plans, as many side by side as fit. Then those of one rank, for whichever rank is free."""
    layouts = {}
    for name, plan in plans.items():
        settings = plan.actual
        layouts.setdefault((settings.processes, settings.ring_degree, settings.ulysses_degree), []).append(name)
    for (size, *_), names in sorted(layouts.items(), reverse=True):
        if size > 1:
            yield plans[names[0]].actual, names[rank // size :: RANKS // size]
    alone = [name for name, plan in plans.items() if plan.actual.processes == 1]
    slow_first = sorted(alone, key=lambda name: plans[name].actual.compile_mode == "none")
    yield None, (name for name in slow_first if _claim(folder / f"{name}.claimed"))


def _serve(folder):
    _take_only_idle_cores()
    gc.disable()
    import torch
    import torch.distributed as dist

    from runner.worker.benchmark import measure
    from runner.worker.device import Device
    from runner.worker.measure.compile_events import watch_compiler
    from runner.worker.measure.timeline import Timeline
    from runner.worker.peers import Peers
    from vidbench.attention.mesh import join_mesh

    gc.enable()
    rank = int(os.environ["RANK"])
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    plans = msgspec.json.decode((folder / "plans.json").read_bytes(), type=dict[str, Plan])
    sent, with_inductor = [], torch.compile
    device = Device("cuda", 0) if any(plan.gpus for plan in plans.values()) else Device("cpu")
    timeline = Timeline(device, rank, sent.append)
    watch_compiler(timeline)

    def without_inductor(function, options, **how):
        return with_inductor(function, backend="eager", **how)

    for layout, names in _turns(plans, rank, folder):
        size = layout.processes if layout else 1
        mesh = layout and join_mesh(layout, timeline.waiting, device.torch)
        timeline.rank, os.environ["RANK"] = rank % size, str(rank % size)
        for name in names:
            (folder / name).mkdir(exist_ok=True)
            sent.clear()
            torch._dynamo.reset()
            gc.collect()
            gc.freeze()  # Or each case's collections would walk through the libraries, and take as long as the case.
            torch._dynamo.config.recompile_limit = 8
            torch.compile = without_inductor if "traced" in name else with_inductor
            print(f"{time.process_time():.1f} s, rank {rank}: {name}", flush=True)
            try:
                peers = Peers(dist.PrefixStore(name, store), timeline.rank, size) if layout else Peers()
                peers.mesh = mesh
                measure(plans[name], timeline, folder / name, peers)
            except Exception:
                (folder / name / "error").write_text(traceback.format_exc())
                if layout and timeline.phase != "check":
                    raise  # The other ranks would wait for this one for ever.
                continue
            if timeline.rank == 0:
                (folder / name / "events").write_bytes(b"".join(map(encode_event, sent)))
    gc.unfreeze()
    dist.barrier()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
