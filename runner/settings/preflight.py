"""Decides, before anything loads, whether and how a request runs on this machine."""

import os
from typing import Any

from msgspec.structs import replace

from runner.errors import Refusal
from runner.settings.catalogue import Model
from runner.settings.kernels import GPU_KERNELS, choose_kernel
from runner.settings.machine import Machine
from runner.settings.plan import Plan, Substitution
from runner.settings.presets import Preset
from runner.settings.resolve import resolve
from runner.settings.rules import GRAPHING_MODES, check_rules
from runner.settings.schema import Settings
from runner.settings.values import Values, as_text, headless_command


def preflight(preset: Preset, overrides: Values, machine: Machine) -> Plan:
    """The plan for running `preset` with `overrides` (from `parse_values`), or a Refusal."""
    asked, model = resolve(preset.layers, overrides, machine)
    check_rules(asked, model)
    device = _choose_device(asked, machine)
    substituted = _substitutions(asked, device)
    actual = replace(asked, device=device, **{change.setting: change.used for change in substituted})
    actual = replace(actual, gpus=_choose_gpus(actual, machine))
    gpus = tuple(machine.gpus[index] for index in actual.gpus)
    provider, kernel_module = choose_kernel(actual.attention_provider, actual.dtype, gpus, machine)
    if provider == "stock" and actual.world_size > 1:
        provider = "sdpa"  # The kernel that the stock processors call, inside processors that can communicate.
    actual = replace(actual, attention_provider=provider)
    if device == "cpu" and actual.compile_mode != "none" and not machine.has_cpp_compiler:
        raise Refusal("Compiling for the CPU needs a C++ compiler. Install g++, or use --compile_mode none.")
    return Plan(
        preset=preset.name,
        command=headless_command(preset.reference, overrides),
        asked=asked,
        actual=actual,
        model=model,
        kernel_module=kernel_module,
        gpus=gpus,
        threads_per_rank=_threads_per_rank(actual, machine),
        substituted=substituted,
        notices=_notices(asked, actual, model, substituted, machine),
        versions=machine.versions,
    )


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
    stand_ins: dict[str, Any] = {
        "attention_provider": "sdpa" if settings.attention_provider in GPU_KERNELS else settings.attention_provider,
        "compile_mode": GRAPHING_MODES.get(settings.compile_mode, settings.compile_mode),
        "tf32": False,
        "cudagraph": False,
        "placement": "devices",
        "gpus": (),
    }
    changes = tuple(
        Substitution(name, getattr(settings, name), used)
        for name, used in stand_ins.items()
        if getattr(settings, name) != used
    )
    if changes and settings.size != "tiny":
        asked = ", ".join(f"{change.setting} = {as_text(change.asked)}" for change in changes)
        flags = " ".join(f"--{change.setting}={as_text(change.used)}" for change in changes)
        raise Refusal(f"This run is on the {device.upper()}, and CUDA is needed for {asked}. Add {flags}.")
    return changes


def _choose_gpus(settings: Settings, machine: Machine) -> tuple[int, ...]:
    if settings.device == "cpu":
        return ()
    needed, present = 1 if settings.placement == "shared" else settings.world_size, len(machine.gpus)
    if needed > present:
        raise Refusal(
            f"{settings.world_size} ranks need {needed} GPUs, and this machine has {present}. Lower ring_degree × "
            f"ulysses_degree to {present}, check the output on one GPU with --placement shared, or use --tiny."
        )
    chosen = settings.gpus or tuple(range(needed))
    if len(set(chosen)) != needed or len(chosen) != needed:
        raise Refusal(f"This run needs {needed} different GPUs, and gpus is {as_text(chosen)}. List exactly {needed}.")
    if max(chosen) >= present:
        raise Refusal(f"There is no GPU {max(chosen)}: the visible ones are numbered 0 to {present - 1}.")
    return chosen


def _threads_per_rank(settings: Settings, machine: Machine) -> int:
    """Left alone, torchrun gives a lone rank every core and each of several ranks one, which skews 1 against N."""
    if settings.size == "tiny":
        return 1
    sharers = settings.world_size if settings.device == "cpu" else len(machine.gpus)
    return max(1, len(os.sched_getaffinity(0)) // sharers)


def _notices(
    asked: Settings, actual: Settings, model: Model, substituted: tuple[Substitution, ...], machine: Machine
) -> tuple[str, ...]:
    notices = []
    if actual.size == "tiny":
        opening = "Running" if machine.accelerator or machine.unusable_gpu else "No GPU here, so running"
        notices.append(
            f"{opening} the tiny size: a miniature of {model.title} with random weights on the "
            f"{actual.device.upper()}. Its figures say nothing about the real model."
        )
    elif actual.weights == "random":
        notices.append("Random weights: the arithmetic of a step is real, the text encoder is left out.")
    if substituted:
        changes = (f"{change.setting} {as_text(change.asked)} → {as_text(change.used)}" for change in substituted)
        notices.append(f"Substituted, for lack of CUDA: {', '.join(changes)}.")
    if asked.attention_provider == "auto":
        notices.append(f"attention_provider auto chose {actual.attention_provider}.")
    if actual.placement == "shared":
        notices.append("All ranks share one GPU: the output is right, the times say nothing about scaling.")
    if actual.scalar_timestep and not model.pipeline.config.get("expand_timesteps"):
        notices.append(f"{model.title} passes one timestep a sample already; scalar_timestep changes nothing.")
    return tuple(notices)
