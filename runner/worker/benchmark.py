"""One rank's work: load, apply the settings, warm up, time the repeats, save, check."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from runner import events
from runner.events import Event
from runner.settings.plan import Job, Plan
from runner.settings.schema import Settings
from runner.worker.attention.mesh import Mesh, join_mesh
from runner.worker.attention.projection import Traffic, projected_mesh
from runner.worker.check.output_check import OutputCheck
from runner.worker.device import Device
from runner.worker.diagnosis.capture import capture_first_block
from runner.worker.diagnosis.timing import diagnose
from runner.worker.loading import load_pipeline
from runner.worker.measure.compile_events import compile_cache_outcome, watch_compiler
from runner.worker.measure.forward_passes import ForwardPasses
from runner.worker.measure.passes import Output, PipelinePasses
from runner.worker.measure.profiler import StepProfiler
from runner.worker.measure.timeline import Timeline
from runner.worker.models.family import Pipeline, transformers_of
from runner.worker.optimizations.order import change_execution, change_model, make_attention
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
        measure(job.plan, timeline, Path(job.folder))
    finally:
        timeline.report_finished_steps()
    if dist.is_initialized():
        dist.barrier()


def measure(plan: Plan, timeline: Timeline, folder: Path) -> None:
    settings, device = plan.actual, timeline.device
    with timeline.during("load"):
        workload = Workload(settings, plan.model, device.torch)
        pipeline = load_pipeline(settings, plan.model, device.torch)
    _report_model(pipeline, timeline)
    if settings.scope == "attention":
        with timeline.during("diagnose"):
            calls, streams = capture_first_block(pipeline, workload)
            del pipeline  # A dense mask may need the room.
            gc.collect()
            timeline.send(diagnose(calls, streams, plan, device))
        return

    check, traffic = OutputCheck(plan, timeline), Traffic()
    check.run_stock(pipeline)
    with timeline.during("options"):
        mesh = _make_mesh(settings, timeline, traffic)
        token_mesh = mesh if settings.token_shares > 1 else None
        attention = make_attention(plan, token_mesh)
        pipeline = change_model(pipeline, plan, attention, device.torch)
    check.probe_attention(pipeline, token_mesh)
    with timeline.during("options"):
        change_execution(pipeline, plan, mesh, device.torch)
        gc.collect()
        device.release_cache()

    with attention.must_be_called(settings.attention_provider) if attention else nullcontext():
        output = _time_repeats(pipeline, workload, timeline, traffic, folder)
    if timeline.rank == 0:
        _report_execution(plan, output, timeline)
        if settings.scope != "forward" and settings.placement != "projected":
            with timeline.during("save"):
                save_output(output, settings, folder)
    check.finish(pipeline, output)


def _make_mesh(settings: Settings, timeline: Timeline, traffic: Traffic) -> Mesh | None:
    if settings.placement == "projected":
        return projected_mesh(settings, traffic)
    # A graph cannot hold the events that time a rank's waits.
    return (
        join_mesh(settings, nullcontext if settings.records_graphs else timeline.waiting)
        if settings.world_size > 1
        else None
    )


def _time_repeats(pipeline: Pipeline, workload: Workload, timeline: Timeline, traffic: Traffic, folder: Path) -> Output:
    settings = workload.settings
    passes = (ForwardPasses if settings.scope == "forward" else PipelinePasses)(pipeline, workload, timeline)
    with passes.warmed_up():
        for repeat in range(settings.repeats):
            profiled = settings.profile and repeat == settings.repeats - 1
            profiler = StepProfiler(timeline, settings.num_inference_steps, folder) if profiled else None
            if settings.processes > 1:
                dist.barrier()
            traffic.size_bytes = traffic.collectives = 0
            output = passes.timed(repeat, profiler)
            if settings.placement == "projected":
                facts = {"bytes_per_repeat": traffic.size_bytes, "collectives_per_repeat": traffic.collectives}
                timeline.send(events.Observed(facts=facts))
    return output


def _report_model(pipeline: Pipeline, timeline: Timeline) -> None:
    if timeline.rank == 0:
        transformers = transformers_of(pipeline)
        if not transformers:
            raise RuntimeError(f"{type(pipeline).__name__} has neither a transformer nor a unet to time.")
        parameters = sum(transformer.num_parameters() for transformer in transformers)
        timeline.send(events.Observed(facts={"model_class": type(transformers[0]).__name__, "parameters": parameters}))


def _report_execution(plan: Plan, output: Output, timeline: Timeline) -> None:
    facts = {
        "attention_kernel": plan.kernel_module,
        "compile_cache": compile_cache_outcome(),
        "latent_shape": list(output.latents.shape),
        "backend": str(dist.get_backend()) if plan.actual.processes > 1 else None,
    }
    timeline.send(events.Observed(facts=facts))


def _open_device(plan: Plan, rank: int, send: Callable[[Event], None]) -> Device:
    if plan.actual.device == "cpu":
        return Device("cpu")
    device = Device(plan.actual.device, plan.device_index(rank))
    device.make_current()
    send(events.DeviceOpened(rank=rank, gpu=plan.device_index(rank), uuid=device.uuid()))
    return device


def _join_ranks(job: Job, rank: int, device: Device) -> None:
    settings = job.plan.actual
    if settings.processes == 1:
        return
    # NCCL refuses two ranks on one GPU.
    own_device = device.is_accelerator and settings.placement == "devices"
    dist.init_process_group(
        dist.get_default_backend_for_device(device.torch) if own_device else "gloo",
        init_method="env://" if job.plan.nodes.count > 1 else f"file://{job.scratch}/store",
        rank=rank,
        world_size=settings.world_size,
        timeout=_COLLECTIVE_TIMEOUT,
        device_id=device.torch if own_device else None,
    )
