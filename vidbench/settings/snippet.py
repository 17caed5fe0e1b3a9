"""The lines of Python that give a user's own pipeline a run's techniques."""

import json
from collections.abc import Iterator

from vidbench.home import SHIPPED_PRESETS
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset, preset_files, toml_files
from vidbench.settings.schema import DEFAULTS, LORA_SETTINGS, TECHNIQUES, TRANSFORMER_FILES, Settings
from vidbench.settings.values import canonical

_LINE_CHARACTERS = 76
_OF_THE_RECIPE = (*LORA_SETTINGS, *TRANSFORMER_FILES, "scheduler", "flow_shift")


def apply_snippet(settings: Settings, preset: str = "", caution: str = "") -> str:
    """Empty for stock. It names `preset` only if that ships with vidbench, so that the lines work on any machine."""
    techniques = {name: getattr(settings, name) for name in TECHNIQUES if getattr(settings, name) != DEFAULTS[name]}
    if not techniques:
        return ""
    arguments = [f"{name}={_literal(value)}" for name, value in techniques.items()]
    if path := toml_files(SHIPPED_PRESETS).get(canonical(preset)):
        layers = load_preset(str(path)).layers
        own = Settings.of(merge(layers))
        changes = {
            name: getattr(settings, name) for name in TECHNIQUES if getattr(settings, name) != getattr(own, name)
        }
        is_hidden = preset_files()[canonical(preset)] != path
        if len(changes) < len(techniques) and not is_hidden:
            arguments = [_literal(path.stem), *(f"{name}={_literal(value)}" for name, value in changes.items())]
    comments = [f"# {remark}" for remark in (caution, *_remarks(settings)) if remark]
    return "\n".join(["import vidbench", "", *comments, *_call(["pipe", *arguments])])


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) and value.isprintable() else repr(value)


def _remarks(settings: Settings) -> Iterator[str]:
    if settings.world_size > 1:
        yield f"Under torchrun with {settings.world_size} ranks. Each must get the same arguments and seed."
    if recipe := [name for name in _OF_THE_RECIPE if getattr(settings, name)]:
        yield f"Measured with {', '.join(recipe)}. Give those to the pipeline first, with any LoRA fused."
    if settings.lora or settings.lora_2 or settings.transformer_files:
        yield "diffusers' loaders skip some tensors, such as .diff keys and FP8 scales: see docs/checkpoints.md."
    if settings.env:
        yield f"Measured with {', '.join(map(_literal, settings.env))} set in the environment."


def _call(arguments: list[str]) -> list[str]:
    if len(line := f"pipe = vidbench.apply({', '.join(arguments)})") <= _LINE_CHARACTERS:
        return [line]
    lines = ["   "]
    for argument in arguments:
        if lines[-1].strip() and len(lines[-1]) + len(argument) + 2 > _LINE_CHARACTERS:
            lines.append("   ")
        lines[-1] += f" {argument},"
    return ["pipe = vidbench.apply(", *lines, ")"]
