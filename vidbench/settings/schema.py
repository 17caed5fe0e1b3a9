"""All settings together. The flags, the dashboard's form and the reference page are derived from this."""

from collections.abc import Mapping
from typing import Any, Literal, Self, Union, get_args, get_origin

import msgspec

from vidbench.settings.core import CoreSettings
from vidbench.settings.declaring import GROUPS, Agreement, Role, Setting, is_function
from vidbench.settings.technique_fields import TechniqueFields


def _describe(field: msgspec.structs.FieldInfo) -> Setting:
    base, meta = get_args(field.type)
    group, role, agreement, form = (meta.extra[key] for key in ("group", "role", "agreement", "form"))
    choices = get_args(base) if get_origin(base) is Literal else meta.extra["names"]
    if get_origin(base) is Union:
        base = get_args(base)[0]
    kind = str if choices else get_origin(base) or base
    default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if default is msgspec.NODEFAULT:
        default = None
    if role is None:
        role = Role.MEASUREMENT if field.name in CoreSettings.__struct_fields__ else Role.TECHNIQUE
    if agreement is None:
        agreement = Agreement.TIMES if role is Role.WORKLOAD else Agreement.RESUMING
    return Setting(field.name, group, meta.description, field.type, kind, choices, default, role, agreement, form)


def _place(setting: Setting) -> tuple[int, bool]:
    """In each group, the techniques come first."""
    return GROUPS.index(setting.group), setting.name in CoreSettings.__struct_fields__


SETTINGS = {one.name: one for one in sorted(map(_describe, msgspec.structs.fields(TechniqueFields)), key=_place)}
DEFAULTS = {name: setting.default for name, setting in SETTINGS.items() if setting.default is not None}
TECHNIQUES = [name for name, setting in SETTINGS.items() if setting.role is Role.TECHNIQUE]
FILE_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.form == "file")
SIZE_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.form == "size")
CODE_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.form == "code")
LORA_SETTINGS = {"lora": "transformer", "lora_2": "transformer_2"}
TRANSFORMER_FILES = {"transformer_file": "transformer", "transformer_2_file": "transformer_2"}
# Of `pipeline_args`. Each lists a value for each step.
SCHEDULE_ARGUMENTS = ("sigmas", "timesteps")
# The compile modes in which Inductor records CUDA graphs of its own, and the same modes without them.
GRAPHING_MODES = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}
# For the settings that a model supplies, where there is no model.
_NO_VIDEO = dict.fromkeys(("height", "width", "num_frames", "num_inference_steps", "guidance_scale", "fps"), 0)


def count_ranks(ring_degree: int, ulysses_degree: int, guidance: str) -> int:
    return ring_degree * ulysses_degree * (2 if guidance == "parallel" else 1)


class Settings(TechniqueFields, frozen=True):
    """A complete set of settings."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Unchecked, for values that need not be this version's or be complete."""
        defaults = DEFAULTS | _NO_VIDEO | {"dtype": "bfloat16"}
        found = {name: values.get(name, defaults[name]) for name in SETTINGS}
        found |= {name: tuple(found[name]) for name in (*LORA_SETTINGS, "seeds")}
        return cls(**found)

    @property
    def token_shares(self) -> int:
        return self.ring_degree * self.ulysses_degree

    @property
    def world_size(self) -> int:
        return count_ranks(self.ring_degree, self.ulysses_degree, self.guidance)

    @property
    def processes(self) -> int:
        """The ranks that really run."""
        return 1 if self.placement == "projected" else self.world_size

    def decodes_on(self, rank: int) -> bool:
        return self.scope == "pipeline" and (rank == 0 or self.vae_parallel)

    @property
    def guided(self) -> bool:
        return self.guidance_scale > 1

    @property
    def transformer_files(self) -> dict[str, str]:
        """By the component that each replaces."""
        return {part: getattr(self, name) for name, part in TRANSFORMER_FILES.items() if getattr(self, name)}

    @property
    def has_own_code(self) -> bool:
        return bool(self.plugin) or is_function(self.attention_provider)

    @property
    def records_graphs(self) -> bool:
        return self.cudagraph or self.compile_mode in GRAPHING_MODES
