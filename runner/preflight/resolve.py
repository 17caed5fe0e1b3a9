"""Merges the model's defaults, a preset, the miniature and the command line into one set of settings."""

from collections.abc import Sequence

import msgspec

from runner.preflight.checkpoints import find_model
from runner.preflight.machine import Machine
from vidbench.errors import Refusal
from vidbench.settings.merging import merge
from vidbench.settings.model import Model
from vidbench.settings.schema import DEFAULTS, SETTINGS, Settings
from vidbench.settings.values import Values

_TINY = {"weights": "random", "device": "cpu", "dtype": "float32"}


def resolve(preset_layers: Sequence[Values], overrides: Values, machine: Machine) -> tuple[Settings, Model]:
    layers = [*preset_layers, overrides]
    stated = DEFAULTS | merge(layers)
    model = find_model(stated, machine.interpreter)
    size = _decide_size(stated, model, machine)
    if size == "tiny":
        if not model.tiny.settings:
            raise Refusal(
                f"{model.pipeline.class_name} is not in the catalogue, so it has no miniature. Use --size full."
            )
        # The miniature goes under the layer that asked for it, so that a run's settings.toml reruns it exactly.
        asking = [index for index, layer in enumerate(layers) if layer.get("size") == "tiny"]
        layers.insert(asking[0] if asking else len(preset_layers), _TINY | model.tiny.settings)
        model = model.miniature()
    values = (
        model.defaults | merge([{"pipeline_args": model.defaults.get("pipeline_args", {})}, *layers]) | {"size": size}
    )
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
    has_miniature = model.in_catalogue and not stated["command"]
    return "tiny" if no_accelerator and has_miniature and stated["device"] in ("auto", "cpu") else "full"
