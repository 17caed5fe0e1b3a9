"""Settings that cannot work together, on any machine."""

import os
import re
from pathlib import Path

from msgspec.structs import asdict

from runner.errors import Refusal
from runner.redaction import SECRET_NAME, secrets_pattern
from runner.settings.families import DATA_DEPENDENT_CACHES
from runner.settings.interpreter import interpreter_of
from runner.settings.resolve import DEPENDENT_SETTINGS, is_own_kernel
from runner.settings.schema import DEFAULTS, GRAPHING_MODES, MAX_RANKS, SETTINGS, Settings, is_function
from runner.settings.user_code import check_exists
from runner.settings.values import as_text


def check_rules(settings: Settings) -> None:
    _check_effect(settings)
    _check_ranks(settings)
    _check_graphs(settings)
    _check_offload(settings)
    _check_step_cache(settings)
    _check_precision(settings)
    _check_user_code(settings)
    _check_files(settings)
    _check_variables(settings)
    _check_secrets(settings)


def _check_effect(settings: Settings) -> None:
    if settings.size == "tiny" and settings.weights == "pretrained":
        raise Refusal("The tiny size has no pretrained weights. Use --weights random, or --size full.")
    for name, is_off, dependents in DEPENDENT_SETTINGS:
        value = getattr(settings, name)
        for dependent in dependents:
            stated = getattr(settings, dependent)
            if is_off(value) and stated != DEFAULTS[dependent] and not is_own_kernel(dependent, stated):
                raise Refusal(
                    f"{dependent} = {as_text(stated)} would do nothing while {name} is {as_text(value)}. "
                    f"Change {name}, or leave {dependent} out."
                )


def _check_ranks(settings: Settings) -> None:
    if settings.world_size > MAX_RANKS:
        raise Refusal(f"This layout has {settings.world_size} ranks, over the limit of {MAX_RANKS} ranks.")
    if settings.world_size == 1 and settings.placement != "devices":
        raise Refusal(
            f"placement = {settings.placement} needs several ranks. Add --ulysses_degree 2 or --ring_degree 2."
        )
    if settings.placement == "projected" and settings.output_file:
        raise Refusal("A projection computes one rank's share, which makes no video. Leave output_file out.")


def _check_graphs(settings: Settings) -> None:
    if settings.cudagraph and settings.compile_mode in GRAPHING_MODES:
        raise Refusal(
            f"compile_mode {settings.compile_mode} records CUDA graphs itself, so cudagraph cannot capture it. "
            f"Use --compile_mode {GRAPHING_MODES[settings.compile_mode]}, or --cudagraph false."
        )
    if settings.placement == "projected" and settings.records_graphs:
        raise Refusal(
            "placement = projected counts the traffic on the host, which a CUDA graph cannot record. "
            "Use --cudagraph false with --compile_mode default or none."
        )


def _check_offload(settings: Settings) -> None:
    moves_weights = {"offload": settings.offload != "none", "layerwise_casting": settings.layerwise_casting}
    for name, is_on in moves_weights.items():
        if is_on and settings.records_graphs:
            raise Refusal(
                f"{name} moves the weights at each call, and a CUDA graph keeps their addresses. "
                "Use --cudagraph false with --compile_mode default or none."
            )
    if settings.offload == "leaf" and settings.compile_mode != "none":
        raise Refusal("offload = leaf interrupts every layer, which leaves nothing to compile. Use --offload block.")
    if settings.offload == "block" and settings.compile_scope == "model":
        raise Refusal("offload = block acts between blocks, so only they can be compiled. Use --compile_scope blocks.")
    if settings.offload == "model" and settings.scope == "forward":
        raise Refusal("offload = model swaps whole models, and scope = forward runs only one. Use --offload block.")


def _check_step_cache(settings: Settings) -> None:
    cache = settings.step_cache
    if cache == "none":
        return
    if settings.scope == "forward":
        raise Refusal("scope = forward repeats one input, which a step cache would skip. Use --scope denoise.")
    if settings.records_graphs or settings.compile_scope == "model":
        raise Refusal(
            "A step cache changes what runs from step to step, which one graph cannot hold. "
            "Use --cudagraph false --compile_scope blocks, with --compile_mode default or none."
        )
    if cache not in DATA_DEPENDENT_CACHES:
        if settings.compile_mode != "none":
            raise Refusal(f"step_cache {cache} branches inside the blocks. Use --compile_mode none, or first_block.")
    elif settings.world_size > 1:
        raise Refusal(f"step_cache {cache} would let each rank skip other steps. Use one rank, or taylorseer.")
    if settings.offload in ("block", "leaf"):
        raise Refusal(f"offload = {settings.offload} fetches the weights that a cache skips. Use --offload model.")


def _check_precision(settings: Settings) -> None:
    if settings.quantize != "none" and settings.layerwise_casting:
        raise Refusal("quantize = fp8 stores the weights in FP8 already. Use --layerwise_casting false.")
    if settings.vae_compile and settings.vae_fuse:
        raise Refusal("vae_compile and vae_fuse are two ways to fuse the decoder. Use --vae_fuse false for the first.")


def _check_user_code(settings: Settings) -> None:
    references = {"plugin": settings.plugin, "kernel": settings.attention_provider}
    for kind, reference in references.items():
        if is_function(reference):
            check_exists(kind, reference, interpreter_of(asdict(settings)))
    if settings.check_limit and not any(map(is_function, references.values())):
        raise Refusal(
            "check_limit is for a kernel or a plugin of your own, and this run has none. Use --check_limit 0."
        )


def _check_files(settings: Settings) -> None:
    if settings.output_file:
        output = Path(settings.output_file)
        if output.suffix.lower() != ".mp4" or output.is_dir():
            raise Refusal(f"output_file must name an .mp4 file, such as {output.stem or 'video'}.mp4.")
        existing = next(folder for folder in output.parents if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise Refusal(f"output_file cannot be written, because {existing} is not a writable folder.")


def _check_variables(settings: Settings) -> None:
    for name, value in settings.env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise Refusal(f"env: {name!r} is not a valid environment variable.")
        if SECRET_NAME.search(name):
            raise Refusal(f"env is stored with the result, and {name} looks like a secret. Export it in the shell.")
        if name == "CUDA_VISIBLE_DEVICES":
            raise Refusal("env cannot choose the GPUs, because preflight must know them. Use the gpus setting.")


def _check_secrets(settings: Settings) -> None:
    secrets = secrets_pattern()
    for name, setting in SETTINGS.items():
        if setting.kind in (str, dict) and secrets.search(as_text(getattr(settings, name))):
            raise Refusal(f"{name} is stored with the result, and seems to hold a token. Export that in the shell.")
