"""One rank's work: load, apply the settings, warm up, time the repeats, save, check."""

import gc
import secrets
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import diffusers
import torch.distributed as dist
from msgspec.structs import replace

from runner import events
from runner.events import Event
from runner.kinds import CALIBRATION, DIAGNOSIS
from runner.preflight.plan import Job, Plan, steps_per_repeat
from runner.preflight.weighing import first_rank_runs_stock, reads_by_the_block
from runner.worker import nccl, out_of_memory
from runner.worker.calibration.calibrating import calibrate
from runner.worker.channel import Channel
from runner.worker.check.output_check import OutputCheck
from runner.worker.device import Device
from runner.worker.diagnosis.capture import capture_first_block
from runner.worker.diagnosis.sparsity import attention_kept
from runner.worker.diagnosis.timing import diagnose
from runner.worker.download import find_checkpoint, find_loras
from runner.worker.footprint import Footprint
from runner.worker.joining import join_ranks
from runner.worker.loading import load_pipeline
from runner.worker.measure.compile_events import compile_cache_outcome, watch_compiler
from runner.worker.measure.forward_passes import ForwardPasses
from runner.worker.measure.fresh_inputs import place_of
from runner.worker.measure.leftovers import Leftovers
from runner.worker.measure.marking import mark_blocks
from runner.worker.measure.one_pass import Output
from runner.worker.measure.part_flops import flops_of_a_step
from runner.worker.measure.passes import PipelinePasses
from runner.worker.measure.profiler import StepProfiler
from runner.worker.measure.timeline import Timeline
from runner.worker.peers import Peers
from runner.worker.projection import Traffic, projected_mesh
from runner.worker.saving import save_output
from runner.worker.sound import sample_rate_of
from runner.worker.workload import Workload
from runner.worker.yardsticks import make_yardsticks
from vidbench.errors import Refusal
from vidbench.pipelines.parts import Pipeline, fingerprint, transformers_of
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.sizes import size_in_bytes
from vidbench.settings.versions import check_diffusers
from vidbench.techniques import enlist


def run_benchmark(job: Job, channel: Channel) -> None:
    # Preflight's answer may be older than a checkout's last change.
    check_diffusers(diffusers.__version__)
    timeline = Timeline(_open_device(job.plan, channel.rank, channel.send), channel.rank, channel.send)
    watch_compiler(timeline)
    try:
        peers = join_ranks(job, timeline)
        if dist.is_initialized() and dist.get_backend() == "nccl":
            channel.on_question = lambda: nccl.write_device_state(job, channel.rank, timeline.device.torch)
        timeline.device.weigh()
        plan, folder = job.plan, Path(job.folder)
        if plan.step_plan:
            plan = replace(plan, actual=replace(plan.actual, step_plan=str(folder / events.STEP_PLAN_FILE)))
        measure(plan, timeline, folder, peers)
    except Exception as error:
        if out_of_memory.is_out_of_memory(error):
            raise out_of_memory.explain(error, timeline.stage, job.plan) from error
        raise
    finally:
        timeline.report_finished_steps()
    peers.meet()


def measure(plan: Plan, timeline: Timeline, folder: Path, peers: Peers | None = None) -> None:
    settings, device, peers = plan.actual, timeline.device, peers or Peers()
    find_loras(plan, timeline)
    checkpoint = find_checkpoint(plan, timeline, peers)
    if settings.has_own_code:
        # No answer can then be made in the warm-up, or kept from an earlier run.
        plan = replace(plan, seed_offset=peers.exchange(secrets.randbits(31))[0])

    def warn(message: str) -> None:
        if timeline.rank == 0 and message not in plan.notices:
            timeline.send(events.Warned(message))

    with timeline.during("load"):
        workload = Workload(settings, plan.model, device.torch)
        runs_stock = plan.kind in (CALIBRATION, DIAGNOSIS) or (timeline.rank == 0 and first_rank_runs_stock(settings))
        without_blocks = reads_by_the_block(settings) and not runs_stock
        pipeline = load_pipeline(
            settings, plan.model, device.torch, checkpoint, plan.loads_on_host, timeline.rank, without_blocks
        )
    _report_model(pipeline, timeline)
    if settings.processes > 1:
        _require_same_weights(pipeline, peers)
    if plan.kind is CALIBRATION:
        calibrate(pipeline, workload, plan, timeline, peers, folder)
        return
    if plan.kind is DIAGNOSIS:
        with timeline.during("diagnose"):
            calls, streams = capture_first_block(pipeline, workload)
            kept = attention_kept(pipeline, workload, plan, device.torch) if settings.sparse_attention else []
            del pipeline  # A dense mask may need the room.
            gc.collect()
            timeline.send(replace(diagnose(calls, streams, plan, device), kept=kept))
        return

    check, traffic = OutputCheck(plan, timeline, peers, checkpoint), Traffic(timeline)
    check.run_stock(pipeline)
    # A CUDA graph is replayed without the host, where the marks are made.
    flops: dict[str, int] | None = {} if settings.profile and not settings.records_graphs else None
    if flops is not None and timeline.rank == 0:
        with timeline.during("reference"):
            flops = flops_of_a_step(pipeline, workload, device.torch)
    with timeline.during("options"):
        mesh = projected_mesh(settings, traffic.count) if settings.placement == "projected" else peers.mesh
        leftovers = Leftovers(device) if settings.plugin else None
        decodes = timeline.rank == 0
        target = enlist(Target(pipeline, settings, plan.model, device.torch, plan.kernel_module, mesh, decodes, warn))
        pipeline, attention = target.change(through=Stage.PLUGIN), target.attention
    check.probe_attention(pipeline, target.token_mesh, attention)
    with timeline.during("options"):
        if flops is not None:
            mark_blocks(pipeline, target.family, device.torch)
        target.change()
        gc.collect()
        device.release_cache()

    peers.meet()
    with attention.must_be_called(settings.attention_provider) if attention else nullcontext():
        recorder = check.start_recording()
        passes = (
            ForwardPasses(pipeline, workload, timeline, recorder, leftovers)
            if settings.scope == "forward"
            else PipelinePasses(pipeline, workload, plan, timeline, recorder, leftovers)
        )
        output = _time_repeats(pipeline, passes, plan, timeline, peers, check, traffic, folder, flops)
    if attention and attention.left_a_masked_call:
        warn(f"Self-attention with a mask ran on torch's kernel, and not on {settings.attention_provider}.")
    if timeline.rank == 0:
        _report_execution(plan, output, timeline)
    if settings.yardsticks:
        make_yardsticks(pipeline, workload, plan, timeline, peers, folder)
    check.finish(pipeline, workload)


def _require_same_weights(pipeline: Pipeline, peers: Peers) -> None:
    prints = peers.exchange(fingerprint(pipeline))
    if others := [str(rank) for rank, found in enumerate(prints) if found != prints[0]]:
        raise Refusal(
            f"Rank {', '.join(others)} has other weights than rank 0. Random weights need cards of one model and one "
            "torch on every node, and a checkpoint must be the same on each."
        )


def _time_repeats(
    pipeline: Pipeline,
    passes: ForwardPasses | PipelinePasses,
    plan: Plan,
    timeline: Timeline,
    peers: Peers,
    check: OutputCheck,
    traffic: Traffic,
    folder: Path,
    flops: dict[str, int] | None,
) -> Output:
    settings, steps = plan.actual, steps_per_repeat(plan.actual, plan.model)
    with passes.warmed_up():
        for repeat in range(settings.repeats):
            profiled = settings.profile and repeat == settings.repeats - 1
            # New hooks would not be seen by a compiled decoder.
            vae = None if settings.vae_compile else pipeline.vae
            profiler = StepProfiler(timeline, steps, folder, flops, vae) if profiled else None
            peers.start_together()
            traffic.facts.clear()
            output = passes.timed(repeat, profiler)
            check.end_repeat(repeat, output)
            if settings.placement == "projected":
                timeline.send(events.Observed(facts=dict(traffic.facts)))
            elif timeline.rank == 0 and (place := place_of(plan, repeat)) is not None:
                with timeline.during("save"):
                    save_output(output, plan, sample_rate_of(pipeline), folder, timeline.send, place)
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
        "noise": output.noise,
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
    if plan.actual.device == "cuda":
        limit = size_in_bytes(plan.actual.memory_limit) if plan.actual.memory_limit else None
        device.footprint = Footprint(device.torch, device.uuid(), rank, plan.actual.placement == "shared", limit)
    return device
