"""Merges the model's defaults, a preset, the miniature and the command line into one set of settings."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from runner.errors import Refusal
from runner.settings.catalogue import Model
from runner.settings.checkpoints import find_model
from runner.settings.families import DATA_DEPENDENT_CACHES
from runner.settings.machine import Machine
from runner.settings.schema import (
    COMPILE_OPTIONS,
    DECODER_OPTIONS,
    DEFAULTS,
    SETTINGS,
    TECHNIQUES,
    Settings,
    count_ranks,
    is_function,
)
from runner.settings.values import Values

_TINY = {"weights": "random", "device": "cpu", "dtype": "float32"}

# A setting, the test for its being off, and the settings that mean nothing while it is.
DEPENDENT_SETTINGS: list[tuple[str, Callable[[Any], bool], Sequence[str]]] = [
    ("compile_mode", lambda mode: mode == "none", COMPILE_OPTIONS),
    ("guidance_scale", lambda scale: scale <= 1, ["guidance", "share_first_attention"]),
    ("guidance", lambda mode: mode != "batched", ["share_first_attention"]),
    ("placement", lambda placement: placement != "projected", ["link_bandwidth"]),
    ("offload", lambda level: level not in ("block", "leaf"), ["offload_stream"]),
    ("offload", lambda level: level != "none", ["offload_encoders"]),
    # Tiles are another way to cut the video, and each strip's width would need graphs of its own.
    ("vae_tiling", bool, ["vae_budget"]),
    ("vae_compile", bool, ["vae_budget"]),
    ("weights", lambda weights: weights == "random", ["weight_variant"]),
    ("weights", lambda weights: weights == "pretrained", ["random_encoders"]),
    ("step_cache", lambda cache: cache not in DATA_DEPENDENT_CACHES, ["step_cache_threshold"]),
    ("scope", lambda scope: scope != "pipeline", ["output_file", *DECODER_OPTIONS]),
    ("check", lambda is_on: not is_on, ["check_limit", "audit"]),
    ("scope", lambda scope: scope == "attention", [*TECHNIQUES, "plugin", "profile", "check_limit", "audit"]),
]


def is_own_kernel(name: str, value: Any) -> bool:
    """It depends on no other setting: a diagnosis times it beside the built-in ones."""
    return name == "attention_provider" and is_function(value)


def merge(layers: Sequence[Values]) -> Values:
    """Later layers win. One that turns a feature off also drops the options that it inherited for that feature."""
    merged: Values = {}
    for layer in layers:
        for name, is_off, dependents in DEPENDENT_SETTINGS:
            if name in layer and is_off(layer[name]):
                merged = {
                    key: value for key, value in merged.items() if key not in dependents or is_own_kernel(key, value)
                }
        variables = merged.get("env", {}) | layer.get("env", {})
        merged |= layer | ({"env": variables} if variables else {})
    return merged


def stated_ranks(layers: Sequence[Values]) -> int:
    stated = DEFAULTS | merge(layers)
    return count_ranks(stated["ring_degree"], stated["ulysses_degree"], stated["guidance"])


def resolve(preset_layers: Sequence[Values], overrides: Values, machine: Machine) -> tuple[Settings, Model]:
    layers = [*preset_layers, overrides]
    stated = DEFAULTS | merge(layers)
    loads_files = stated["weights"] == "pretrained" and stated["size"] != "tiny"
    variant = stated["weight_variant"] if loads_files else None
    model = find_model(stated["model_id"], stated["cache_dir"], machine.interpreter, stated["revision"], variant)
    size = _decide_size(stated, model, machine)
    if size == "tiny":
        if not model.tiny.settings:
            raise Refusal(
                f"{model.pipeline.class_name} is of no known family, so it has no miniature. Use --size full."
            )
        # The miniature goes under the layer that asked for it, so that a run's settings.toml reruns it exactly.
        asking = [index for index, layer in enumerate(layers) if layer.get("size") == "tiny"]
        layers.insert(asking[0] if asking else len(preset_layers), _TINY | model.tiny.settings)
        model = model.miniature()
    values = model.defaults | merge(layers) | {"size": size}
    if unset := [name for name in SETTINGS if name not in DEFAULTS | values]:
        raise Refusal(f"{model.pipeline.class_name} has no default for {unset[0]}. Add --{unset[0]}.")
    return msgspec.convert(values, Settings), model


def _decide_size(stated: Values, model: Model, machine: Machine) -> str:
    if stated["size"] != "auto":
        return str(stated["size"])
    if machine.unusable_gpu and stated["device"] != "cpu":
        raise Refusal(
            f"This machine has a GPU, but {machine.unusable_gpu}. Fix that, or add --tiny for a miniature on the CPU."
        )
    no_accelerator = machine.accelerator is None and not machine.unusable_gpu
    return "tiny" if no_accelerator and model.in_catalogue and stated["device"] in ("auto", "cpu") else "full"
