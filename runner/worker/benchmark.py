"""One rank's work: load, apply the settings, warm up, time the repeats, save."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from runner import events
from runner.events import Event
from runner.settings.plan import Job, Plan
from runner.worker.device import Device
from runner.worker.loading import load_pipeline
from runner.worker.measure.compile_events import compile_cache_outcome, watch_compiler
from runner.worker.measure.passes import Output, timed_pass, warm_up
from runner.worker.measure.profiler import StepProfiler
from runner.worker.measure.timeline import Timeline
from runner.worker.optimizations.order import apply_settings
from runner.worker.saving import save_output
from runner.worker.workload import Workload

# Ranks wait for each other through downloads and whole-model compiles. The supervisor ends a run whose rank has died.
_COLLECTIVE_TIMEOUT = timedelta(hours=6)


def run_benchmark(job: Job, rank: int, send: Callable[[Event], None]) -> None:
    device = _open_device(job.plan, rank, send)
    _join_ranks(job, rank, device)
    timeline = Timeline(device, rank, send)
    watch_compiler(timeline)
    try:
        output = measure(job.plan, timeline, Path(job.folder))
    finally:
        timeline.report_finished_steps()
    if rank == 0:
        with timeline.during("save"):
            save_output(output, job.plan.actual, Path(job.folder))
    if dist.is_initialized():
        dist.barrier()


def measure(plan: Plan, timeline: Timeline, folder: Path) -> Output:
    settings, device = plan.actual, timeline.device
    with timeline.during("load"):
        workload = Workload(settings, plan.model, device.torch)
        pipeline = apply_settings(load_pipeline(settings, plan.model, device.torch), plan)
        device.release_cache()
    decode = settings.scope == "pipeline" and timeline.rank == 0
    if settings.warmup_steps:
        warm_up(pipeline, workload, timeline, decode)
    for repeat in range(settings.repeats):
        profiled = settings.profile and repeat == settings.repeats - 1
        profiler = StepProfiler(timeline, settings.num_inference_steps, folder) if profiled else None
        if settings.world_size > 1:
            dist.barrier()
        output = timed_pass(pipeline, workload, timeline, decode, repeat, profiler)
    if timeline.rank == 0:
        facts = {
            "attention_kernel": plan.kernel_module,
            "compile_cache": compile_cache_outcome(),
            "latent_shape": list(output.latents.shape),
            "backend": str(dist.get_backend()) if settings.world_size > 1 else None,
        }
        timeline.send(events.Observed(facts=facts))
    return output


def _open_device(plan: Plan, rank: int, send: Callable[[Event], None]) -> Device:
    if plan.actual.device == "cpu":
        return Device("cpu")
    device = Device(plan.actual.device, plan.device_index(rank))
    device.make_current()
    send(events.DeviceOpened(rank=rank, gpu=plan.device_index(rank), uuid=device.uuid()))
    return device


def _join_ranks(job: Job, rank: int, device: Device) -> None:
    settings = job.plan.actual
    if settings.world_size == 1:
        return
    # NCCL refuses two ranks on one GPU.
    own_device = device.is_accelerator and settings.placement == "devices"
    dist.init_process_group(
        dist.get_default_backend_for_device(device.torch) if own_device else "gloo",
        init_method=f"file://{job.store}",
        rank=rank,
        world_size=settings.world_size,
        timeout=_COLLECTIVE_TIMEOUT,
        device_id=device.torch if own_device else None,
    )
