"""Where a run's ranks go: how many on each node, and on which GPUs."""

import os

from runner.errors import Refusal
from runner.settings.machine import Machine
from runner.settings.schema import Settings
from runner.settings.values import as_text


def ranks_on_this_node(settings: Settings, machine: Machine) -> int:
    nodes = machine.nodes.count
    if nodes > 1 and settings.placement == "projected":
        raise Refusal("A projection runs on one device. Leave --nnodes out, and give the network's --link_bandwidth.")
    if settings.processes % nodes:
        raise Refusal(
            f"{settings.world_size} rank{'s' * (settings.world_size > 1)} cannot be spread evenly over {nodes} nodes. "
            "Change ulysses_degree, ring_degree or guidance."
        )
    return settings.processes // nodes


def choose_gpus(settings: Settings, machine: Machine) -> tuple[int, ...]:
    ranks = ranks_on_this_node(settings, machine)
    if settings.device == "cpu":
        return ()
    needed, present = 1 if settings.placement == "shared" else ranks, len(machine.gpus)
    if needed > present:
        raise Refusal(
            f"{settings.world_size} ranks need {needed} GPUs{' a node' * (machine.nodes.count > 1)}, and this machine "
            f"has {present}. Forecast the time with --placement projected, check the output with --placement shared, "
            f"lower ring_degree × ulysses_degree to {present}, or use --tiny."
        )
    chosen = settings.gpus or tuple(range(needed))
    if len(set(chosen)) != needed or len(chosen) != needed:
        raise Refusal(f"This run needs {needed} different GPUs, and gpus is {as_text(chosen)}. List exactly {needed}.")
    if max(chosen) >= present:
        raise Refusal(f"There is no GPU {max(chosen)}: the visible ones are numbered 0 to {present - 1}.")
    return chosen


def threads_per_rank(settings: Settings, machine: Machine) -> int:
    """Left alone, torchrun gives a lone rank every core and each of several ranks one, which skews 1 against N."""
    if settings.size == "tiny":
        return 1
    sharers = ranks_on_this_node(settings, machine) if settings.device == "cpu" else len(machine.gpus)
    return max(1, len(os.sched_getaffinity(0)) // sharers)
