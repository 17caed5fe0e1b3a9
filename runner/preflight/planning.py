"""Decides, before anything loads, whether and how a request runs on this machine."""

import shlex

from msgspec.structs import replace

from runner.kinds import COMMAND, DIAGNOSIS, kind_of
from runner.preflight.command import check_command
from runner.preflight.interpreter import interpreter_of
from runner.preflight.machine import Machine, as_seen_by
from runner.preflight.model_rules import check_model_rules
from runner.preflight.notices import about_videos, notices
from runner.preflight.placement import choose_gpus, threads_per_rank
from runner.preflight.plan import Plan
from runner.preflight.recipes import with_recipe
from runner.preflight.requests import (
    about_the_file,
    as_first_request,
    prompts_of,
    requests_for,
    rows_to_store,
    with_requests,
)
from runner.preflight.resolve import resolve
from runner.preflight.room import check_room, room_of_a_rank
from runner.preflight.rules import check_rules
from runner.preflight.weighing import loads_on_the_host
from vidbench.attention.choice import usable_kernels
from vidbench.errors import Refusal
from vidbench.home import model_location
from vidbench.settings.consent import require_consent
from vidbench.settings.deciding import Substitution, fit_to_hardware, substitutions
from vidbench.settings.declaring import as_text, is_function
from vidbench.settings.hardware import Gpu
from vidbench.settings.merging import merge
from vidbench.settings.model import Model
from vidbench.settings.plan_file import read_plan
from vidbench.settings.presets import Preset
from vidbench.settings.schema import Settings
from vidbench.settings.sizes import size_in_bytes, size_text
from vidbench.settings.values import Values, headless_command
from vidbench.settings.versions import check_diffusers
from vidbench.techniques import techniques_on
from vidbench.techniques.base import Idle
from vidbench.traits import GENERIC


def preflight(preset: Preset, overrides: Values, machine: Machine, must_fit: bool = True) -> Plan:
    """The plan for running `preset` with `overrides` (from `parse_values`), or a Refusal.

    Without `must_fit`, a lack of memory is no reason to refuse.
    """
    require_consent(preset.run_code)
    stated = merge([*preset.layers, overrides])
    if not stated.get("command"):
        machine = as_seen_by(interpreter_of(stated), machine)
    check_diffusers(machine.versions.get("diffusers"))
    asked, model = resolve(preset.layers, overrides, machine)
    check_rules(asked)
    kind = kind_of(asked)
    if kind is COMMAND:
        machine = replace(machine, versions=check_command(asked, machine), origins={})
    prompts = prompts_of(asked, overrides)
    requests = requests_for(asked, prompts.rows)
    check_model_rules(as_first_request(asked, requests), model)
    model, of_the_recipe = with_recipe(asked, model, machine)
    if kind.has_ranks:
        _check_torchvision(asked, model, machine)
    device = _choose_device(asked, machine)
    substituted = _substitutions(asked, device)
    actual = replace(asked, device=device, **{change.setting: change.used for change in substituted})
    actual = with_requests(replace(actual, model_id=model_location(asked.model_id)), requests, model)
    of_the_warmup, least = [], max((one.least_warmup_steps(model) for one in techniques_on(actual)), default=0)
    if 0 < asked.warmup_steps < least and kind.times_the_workload:
        asked, actual = (replace(one, warmup_steps=least) for one in (asked, actual))
        of_the_warmup = [f"These settings need a warm-up of {least} steps."]
    chosen, eligible = choose_gpus(actual, machine)
    actual, gpus = replace(actual, gpus=chosen), tuple(machine.gpus[index] for index in chosen)
    actual, kernel_module = fit_to_hardware(actual, model, gpus, machine)
    if actual.placement == "shared" and actual.offload == "none" and not model.makes_up_inputs(actual):
        actual = replace(actual, offload_encoders=True)  # One card has no room for each rank's, and times do not count.
    _check_cards(actual, gpus)
    command = headless_command(preset.reference, overrides)
    of_the_room = check_room(actual, model, gpus, machine, command) if must_fit and kind.has_ranks else []
    said = [
        *notices(asked, actual, model, substituted, machine),
        *about_videos(asked, actual, len(requests)),
        *about_the_file(asked, prompts),
        *of_the_recipe,
        *of_the_room,
    ]
    if not kind.has_ranks:
        said = [kind.unchecked_because]
    said += of_the_warmup
    return Plan(
        preset=preset.name,
        command=f"{command} {shlex.join(machine.nodes.flags)}".strip(),
        asked=asked,
        actual=actual,
        model=model,
        kernel_module=kernel_module,
        gpus=gpus,
        threads_per_rank=threads_per_rank(actual, machine),
        substituted=substituted,
        notices=tuple(map(str, said)),
        idle_notices=tuple(str(notice) for notice in said if isinstance(notice, Idle)),
        versions=machine.versions,
        nodes=machine.nodes,
        usable_kernels=_kernels_to_diagnose(actual, gpus, machine),
        interpreter=machine.interpreter,
        origins=machine.origins,
        eligible_gpus={index: machine.gpus[index] for index in eligible},
        requests=requests,
        step_plan=read_plan(actual.step_plan) if actual.step_plan else None,
        stored_rows=rows_to_store(prompts.rows) if asked.prompts else (),
        loads_on_host=loads_on_the_host(actual, model, room_of_a_rank(actual, gpus, machine)),
    )


def _kernels_to_diagnose(settings: Settings, gpus: tuple[Gpu, ...], machine: Machine) -> dict[str, str | None]:
    if kind_of(settings) is not DIAGNOSIS:
        return {}
    own = [settings.attention_provider] if is_function(settings.attention_provider) else []
    return usable_kernels(settings.dtype, gpus, machine) | dict.fromkeys(own)


def _check_torchvision(settings: Settings, model: Model, machine: Machine) -> None:
    """It is no dependency, because each of its releases would replace the user's torch with its own."""
    loads_them = not model.makes_up_inputs(settings) and (settings.weights == "pretrained" or model.family == GENERIC)
    needing = [one.class_name for one in model.preprocessors.values() if one.class_name.endswith("VLProcessor")]
    if loads_them and needing and not machine.versions.get("torchvision"):
        raise Refusal(f"{model.title} reads its prompt with {needing[0]}. Install the torchvision for your torch.")


def _choose_device(settings: Settings, machine: Machine) -> str:
    if settings.device in ("cpu", machine.accelerator):
        return settings.device
    if machine.unusable_gpu:
        raise Refusal(f"This machine has a GPU, but {machine.unusable_gpu}. Fix that, or use --device cpu.")
    if settings.device == "auto":
        return machine.accelerator or "cpu"
    raise Refusal(f"This machine has no {settings.device} device. Leave device on auto, or use --tiny on the CPU.")


def _substitutions(settings: Settings, device: str) -> tuple[Substitution, ...]:
    """What stands in for the settings that need CUDA. Only the tiny size may do this."""
    if device == "cuda":
        return ()
    changes = substitutions(
        settings,
        placement="devices" if settings.placement == "shared" else settings.placement,
        gpus=() if device == "cpu" else settings.gpus,
        wait_idle=settings.wait_idle and device == "cpu",
        memory_limit="",
    )
    if changes and settings.size != "tiny":
        asked = ", ".join(f"{change.setting} = {as_text(change.asked)}" for change in changes)
        flags = " ".join(f"--{change.setting}={as_text(change.used)}" for change in changes)
        raise Refusal(f"This run is on the {device.upper()}, and CUDA is needed for {asked}. Add {flags}.")
    return changes


def _check_cards(settings: Settings, gpus: tuple[Gpu, ...]) -> None:
    if settings.weights == "random" and len({gpu.multiprocessors or gpu.name for gpu in gpus}) > 1:
        raise Refusal(
            f"Unlike cards draw different random weights, and these are {', '.join(gpu.name for gpu in gpus)}. "
            "Choose cards of one model with --gpus, or use pretrained weights."
        )
    for gpu in gpus:
        if settings.memory_limit and size_in_bytes(settings.memory_limit) > gpu.memory_bytes:
            raise Refusal(
                f"memory_limit is {settings.memory_limit}, and {gpu.name} has only {size_text(gpu.memory_bytes)}. "
                "Lower it, or use --memory_limit 0."
            )
