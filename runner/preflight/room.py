"""Refuses a run that is sure not to fit its cards or its host, and warns of one that may not."""

from msgspec.structs import replace

from runner.preflight.machine import Machine
from runner.preflight.placement import ranks_on_this_node
from runner.preflight.weighing import estimate_for, weight_bytes_on_host
from vidbench.errors import Refusal, counted
from vidbench.settings.hardware import Gpu
from vidbench.settings.model import Model
from vidbench.settings.schema import Settings
from vidbench.settings.sizes import size_in_bytes, size_text


def room_of_a_rank(settings: Settings, gpus: tuple[Gpu, ...], machine: Machine) -> int | None:
    """None on the CPU."""
    if not gpus:
        return None
    sharers = ranks_on_this_node(settings, machine) if settings.placement == "shared" else 1
    share = min(gpu.memory_bytes for gpu in gpus) // sharers
    return min(share, size_in_bytes(settings.memory_limit)) if settings.memory_limit else share


def check_room(settings: Settings, model: Model, gpus: tuple[Gpu, ...], machine: Machine, command: str) -> list[str]:
    """Gives the notices. `command` starts the run."""
    room, notices = room_of_a_rank(settings, gpus, machine), []
    if room is not None:
        needed = estimate_for(room, settings, model, machine.interpreter)
        asking = command.replace("-m runner", "-m runner fit", 1)
        advice = f"and a rank has {size_text(room)}. `{asking}` says what would fit."
        if needed.activations:
            phase = max(needed.needs, key=needed.needs.__getitem__)
            problem = f"{model.title} needs about {size_text(needed.needed_bytes)} to {phase}, {advice}"
        else:
            problem = f"The weights of {model.title} take {size_text(max(needed.weights.values()))}, {advice}"
        if needed.least_bytes > room:
            raise Refusal(problem)
        if needed.needed_bytes > room:
            notices.append(f"It may run out of memory. {problem}")
    _check_host(settings, model, room, machine)
    return notices


def _check_host(settings: Settings, model: Model, room: int | None, machine: Machine) -> None:
    ranks, limit = ranks_on_this_node(settings, machine), machine.host_bytes
    needed = [weight_bytes_on_host(settings, model, room, count) for count in range(1, ranks + 1)]
    if limit is None or needed[-1] <= limit:
        return
    fitting = sum(size <= limit for size in needed)
    ways = {
        f"at most {counted(fitting, 'rank')} a node": fitting > 0,
        "--weights random": weight_bytes_on_host(replace(settings, weights="random"), model, room, ranks) <= limit,
        "--no-check": weight_bytes_on_host(replace(settings, check=False), model, room, ranks) <= limit,
        "more memory": True,
    }
    taken = f"{size_text(needed[-1])} of host memory"
    if ranks > 1:
        taken += f" for {ranks} ranks"
    raise Refusal(
        f"The weights of {model.title} take {taken}, and this job may use {size_text(limit)}. "
        f"They would fit with {' or '.join(way for way, helps in ways.items() if helps)}."
    )
