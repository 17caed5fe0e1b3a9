"""Puts the techniques' own rules to a set of settings. Preflight and `vidbench.apply` both decide through this."""

from typing import Any

import msgspec
from msgspec.structs import replace

from vidbench.attention.choice import choose_kernel
from vidbench.errors import Refusal
from vidbench.settings.declaring import MAX_RANKS, as_text
from vidbench.settings.hardware import Gpu, Hardware
from vidbench.settings.merging import DEPENDENT_SETTINGS, is_own_kernel
from vidbench.settings.model import Model
from vidbench.settings.schema import DEFAULTS, Settings
from vidbench.techniques import techniques_on
from vidbench.traits import GENERIC

# A stored run's settings.toml has every setting, whether it had an effect or not.
_FORMER_DEFAULTS = {"audit": "sample"}


class Substitution(msgspec.Struct, frozen=True):
    """A setting that could not be honoured without CUDA."""

    setting: str
    asked: Any
    used: Any


def check_together(settings: Settings) -> None:
    for name, is_off, dependents in DEPENDENT_SETTINGS:
        value = getattr(settings, name)
        for dependent in dependents:
            stated = getattr(settings, dependent)
            is_default = stated in (DEFAULTS[dependent], _FORMER_DEFAULTS.get(dependent))
            if is_off(value) and not is_default and not is_own_kernel(dependent, stated):
                raise Refusal(
                    f"{dependent} = {as_text(stated)} would do nothing while {name} is {as_text(value)}. "
                    f"Change {name}, or leave {dependent} out."
                )
    if settings.world_size > MAX_RANKS:
        raise Refusal(f"This layout has {settings.world_size} ranks, over the limit of {MAX_RANKS} ranks.")
    for technique in techniques_on(settings):
        technique.refuse_settings()


def check_on_model(settings: Settings, model: Model) -> None:
    for technique in techniques_on(settings):
        name, value = next(iter(technique.changed.items()))
        if technique.needs_family and model.family == GENERIC:
            raise Refusal(
                f"{name} = {as_text(value)} needs a known model family, and {model.pipeline.class_name} has none. "
                f"Use --{name} {as_text(DEFAULTS[name])}. Kernels, compiling, offload, FP8 and plugins work."
            )
        if name in model.traits.lacks:
            raise Refusal(f"{name} does not work on {model.title}. Use --{name} {as_text(DEFAULTS[name])}.")
        technique.refuse_model(model)


def substitutions(settings: Settings, **others: Any) -> tuple[Substitution, ...]:
    """What stands in for the techniques that need CUDA. `others` are stand-ins for further settings."""
    stand_ins = {name: used for one in techniques_on(settings) for name, used in one.stand_ins().items()} | others
    changes = (Substitution(name, getattr(settings, name), used) for name, used in stand_ins.items())
    return tuple(change for change in changes if change.asked != change.used)


def describe_substitutions(substituted: tuple[Substitution, ...]) -> str:
    changes = (f"{change.setting} {as_text(change.asked)} → {as_text(change.used)}" for change in substituted)
    return f"Substituted, for lack of CUDA: {', '.join(changes)}."


def fit_to_hardware(
    settings: Settings, model: Model, gpus: tuple[Gpu, ...], hardware: Hardware
) -> tuple[Settings, str | None]:
    """The settings with the attention kernel that will run, and the module that supplies it."""
    provider, module = choose_kernel(settings.attention_provider, settings.dtype, gpus, hardware, model.head_size)
    if provider == "stock" and any(technique.needs_own_processors(model) for technique in techniques_on(settings)):
        provider = "sdpa"  # The kernel that the stock processors call, inside processors that can do these things.
    settings = replace(settings, attention_provider=provider)
    for technique in techniques_on(settings):
        technique.refuse_hardware(gpus, hardware)
    return settings, module
