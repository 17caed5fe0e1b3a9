"""Decides, before anything loads, whether and how a request runs on this machine."""

import shlex
from typing import Any

from msgspec.structs import replace

from runner.errors import Refusal
from runner.settings.catalogue import Model
from runner.settings.interpreter import interpreter_of
from runner.settings.kernels import GPU_KERNELS, choose_kernel, is_sage_1, usable_kernels
from runner.settings.machine import Gpu, Machine, as_seen_by
from runner.settings.model_rules import check_model_rules
from runner.settings.notices import notices
from runner.settings.placement import choose_gpus, threads_per_rank
from runner.settings.plan import Plan, Substitution
from runner.settings.presets import Preset
from runner.settings.resolve import merge, resolve
from runner.settings.rules import check_rules
from runner.settings.schema import GRAPHING_MODES, Settings, is_function
from runner.settings.sizes import size_in_bytes, size_text
from runner.settings.values import Values, as_text, headless_command
from runner.settings.versions import check_diffusers
from runner.settings.weighing import check_weights_fit, loads_on_the_host


def preflight(preset: Preset, overrides: Values, machine: Machine, must_fit: bool = True) -> Plan:
    """The plan for running `preset` with `overrides` (from `parse_values`), or a Refusal.

    Without `must_fit`, weights that are too large are no reason to refuse.
    """
    machine = as_seen_by(interpreter_of(merge([*preset.layers, overrides])), machine)
    check_diffusers(machine.versions.get("diffusers"))
    asked, model = resolve(preset.layers, overrides, machine)
    check_rules(asked)
    check_model_rules(asked, model)
    device = _choose_device(asked, machine)
    substituted = _substitutions(asked, device)
    actual = replace(asked, device=device, **{change.setting: change.used for change in substituted})
    chosen, eligible = choose_gpus(actual, machine)
    actual, gpus = replace(actual, gpus=chosen), tuple(machine.gpus[index] for index in chosen)
    provider, kernel_module = choose_kernel(actual.attention_provider, actual.dtype, gpus, machine, model.head_size)
    if provider == "stock" and _needs_own_processors(actual, model):
        provider = "sdpa"  # The kernel that the stock processors call, inside processors that can do these things.
    actual = replace(actual, attention_provider=provider)
    if actual.placement == "shared" and actual.offload == "none" and not model.makes_up_inputs(actual):
        actual = replace(actual, offload_encoders=True)  # One card has no room for each rank's, and times do not count.
    _check_ring(actual, machine)
    _check_sage(actual, machine)
    _check_cards(actual, gpus)
    _check_fp8(actual, gpus)
    _check_compilers(actual, machine)
    if must_fit:
        check_weights_fit(actual, model, gpus, machine)
    return Plan(
        preset=preset.name,
        command=f"{headless_command(preset.reference, overrides)} {shlex.join(machine.nodes.flags)}".strip(),
        asked=asked,
        actual=actual,
        model=model,
        kernel_module=kernel_module,
        gpus=gpus,
        threads_per_rank=threads_per_rank(actual, machine),
        substituted=substituted,
        notices=tuple(notices(asked, actual, model, substituted, machine)),
        versions=machine.versions,
        nodes=machine.nodes,
        usable_kernels=_kernels_to_diagnose(actual, gpus, machine),
        interpreter=machine.interpreter,
        origins=machine.origins,
        eligible_gpus={index: machine.gpus[index] for index in eligible},
        loads_on_host=loads_on_the_host(actual, model, gpus, machine),
    )


def _kernels_to_diagnose(settings: Settings, gpus: tuple[Gpu, ...], machine: Machine) -> dict[str, str | None]:
    if settings.scope != "attention":
        return {}
    own = [settings.attention_provider] * is_function(settings.attention_provider)
    return usable_kernels(settings.dtype, gpus, machine) | dict.fromkeys(own)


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
        "fuse_qk_norm": False,
        "fuse_gelu": False,
        "persistent_reductions": False,
        "vae_fuse": False,
        "offload_stream": False,
        "placement": "devices" if settings.placement == "shared" else settings.placement,
        "gpus": () if device == "cpu" else settings.gpus,
        "wait_idle": False,
        "memory_limit": "",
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


def _needs_own_processors(settings: Settings, model: Model) -> bool:
    # The stock processor finds an image's tokens by the text's padded length.
    trims_beside_an_image = settings.trim_context and model.image == "required"
    return settings.token_shares > 1 or settings.trim_text or settings.fuse_qk_norm or trims_beside_an_image


def _check_fp8(settings: Settings, gpus: tuple[Gpu, ...]) -> None:
    if settings.quantize == "none" or settings.device == "cpu":
        return
    if unfit := [gpu.name for gpu in gpus if gpu.capability is None or gpu.capability < (8, 9)]:
        raise Refusal(
            f"quantize = fp8 needs an Ada or newer GPU, not {unfit[0]}. --layerwise_casting saves memory too."
        )
    if settings.dtype != "bfloat16":
        raise Refusal(f"FP8 products that are scaled by row give bfloat16, not {settings.dtype}. Use --dtype bfloat16.")


def _check_sage(settings: Settings, machine: Machine) -> None:
    if settings.attention_provider == "sage" and settings.records_graphs and not is_sage_1(machine):
        raise Refusal(
            "SageAttention 2 launches on the default stream, so a CUDA graph would leave its kernels out. "
            "Use --cudagraph false with --compile_mode default or none."
        )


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


def _check_compilers(settings: Settings, machine: Machine) -> None:
    if settings.device == "cpu" and not machine.has_cpp_compiler:
        for name, off in (("compile_mode", "none"), ("vae_compile", False)):
            if getattr(settings, name) != off:
                raise Refusal(
                    f"Compiling for the CPU needs a C++ compiler. Install g++, or use --{name} {as_text(off)}."
                )


def _check_ring(settings: Settings, machine: Machine) -> None:
    """A ring merges partial results by their log-sum-exp."""
    if settings.ring_degree == 1:
        return
    if settings.device == "xpu":
        raise Refusal("A ring needs a log-sum-exp, which no provider gives on the XPU. Use ulysses_degree instead.")
    if settings.attention_provider == "sage" and is_sage_1(machine):
        raise Refusal("A ring needs a log-sum-exp, which SageAttention 1 lacks. Install version 2, or use Ulysses.")
