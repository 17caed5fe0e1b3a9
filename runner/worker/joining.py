"""Connects the ranks, before any weights are loaded: NCCL takes its buffers from the card outside torch's allocator."""

from contextlib import nullcontext, suppress
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from runner import events
from runner.events import LEAST_START_S
from runner.preflight.plan import Job
from runner.worker import nccl
from runner.worker.measure.timeline import Timeline
from runner.worker.peers import Peers
from vidbench.attention.mesh import Mesh, join_mesh
from vidbench.errors import Refusal
from vidbench.settings.schema import Settings

# The supervisor must notice a hang first. It names the rank that is late, where torch would end those that wait.
_AFTER_THE_SUPERVISOR_S = 60
_ANSWER_S = 60


def join_ranks(job: Job, timeline: Timeline) -> Peers:
    settings, device, rank = job.plan.actual, timeline.device, timeline.rank
    if settings.processes == 1:
        return Peers()
    address = "env://" if job.plan.nodes.count > 1 else f"file://{job.scratch}/store"
    store, _, _ = next(rendezvous(address, rank, settings.world_size, timeout=_timeout(settings)))
    peers = Peers(PrefixStore("vidbench/peers", store), rank, settings.world_size)
    peers.meet()
    backend = dist.get_default_backend_for_device(device.torch)
    if backend == "nccl":
        nccl.prepare(job, rank)
    if settings.placement == "shared":
        peers.mesh = connect_or_use_gloo(backend, store, peers, settings, timeline)
    else:
        peers.mesh = _connect(backend, store, settings, timeline)
    facts: dict[str, str | None] = {"backend": str(dist.get_backend())}
    if dist.get_backend() == "nccl":
        transports = sorted({name for found in peers.exchange(nccl.transports(job, rank)) for name in found})
        facts |= {"nccl_version": nccl.version(), "nccl_transport": ", ".join(transports) or None}
    if rank == 0:
        timeline.send(events.Observed(facts=facts))
    return peers


def connect_or_use_gloo(backend: str, store: Store, peers: Peers, settings: Settings, timeline: Timeline) -> Mesh:
    """NCCL does not support several ranks on one card. It runs them only because each claims a host of its own."""
    try:
        mesh, problem = _connect(backend, store, settings, timeline), ""
    except RuntimeError as error:
        mesh, problem = None, " ".join(str(error).split())[:300]
    try:
        problems = peers.exchange(problem, _ANSWER_S if problem else float("inf"))
    except TimeoutError:
        raise Refusal(f"NCCL failed on this rank and left the others waiting: {problem}") from None
    if mesh and not any(problems):
        return mesh
    cause = f"NCCL cannot run several ranks on this card ({next(filter(None, problems))})."
    if settings.records_graphs:
        raise Refusal(f"{cause} A CUDA graph cannot record gloo. Use --cudagraph false --compile_mode default.")
    if timeline.rank == 0:
        timeline.send(events.Warned(f"{cause} The ranks used gloo instead."))
    if dist.is_initialized():
        with suppress(RuntimeError):
            dist.destroy_process_group()
    return _connect("gloo", store, settings, timeline)


def _connect(backend: str, store: Store, settings: Settings, timeline: Timeline) -> Mesh:
    # Without a device_id, NCCL makes a communicator only for a group that is used.
    dist.init_process_group(
        backend,
        store=PrefixStore(f"vidbench/{backend}", store),
        rank=timeline.rank,
        world_size=settings.world_size,
        timeout=_timeout(settings),
    )
    # A graph cannot hold the events that time a rank's waits.
    stopwatch = nullcontext if settings.records_graphs else timeline.waiting
    mesh = join_mesh(settings, stopwatch, timeline.device.torch, _timeout(settings))
    mesh.greet()
    timeline.device.synchronize()
    return mesh


def _timeout(settings: Settings) -> timedelta:
    return timedelta(seconds=max(settings.timeout, LEAST_START_S) + _AFTER_THE_SUPERVISOR_S)
