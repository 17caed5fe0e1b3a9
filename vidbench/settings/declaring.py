"""The words in which a setting is declared."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, Literal, NamedTuple

from msgspec import Meta

WORKLOAD = "Workload"
RECIPE = "Recipe"
SOURCE = "Source"
ATTENTION = "Attention"
COMPILE = "Compile"
PARALLEL = "Parallel"
MEMORY = "Memory and precision"
MEASUREMENT = "Measurement"
EXTENSION = "Extension"
GROUPS = (WORKLOAD, RECIPE, SOURCE, ATTENTION, COMPILE, PARALLEL, MEMORY, MEASUREMENT, EXTENSION)

MAX_RANKS = 64


class Role(Enum):
    # What video is asked for. The check's reference has it too.
    WORKLOAD = "workload"
    # How it is made: the thing that is compared, and that `vidbench.apply` applies.
    TECHNIQUE = "technique"
    # Where and how that is measured.
    MEASUREMENT = "measurement"


class Agreement(IntEnum):
    """What two runs must have the same value for. Each level includes those below it."""

    NOTHING = 0
    RESUMING = 1
    OUTPUTS = 2
    TIMES = 3


# What a setting names, where it is read as such.
Form = Literal["file", "size", "code", "loras", "arguments", "prompts"]


def about(
    group: str,
    text: str,
    names: tuple[str, ...] = (),
    *,
    role: Role | None = None,
    agreement: Agreement | None = None,
    form: Form | None = None,
    **limits: Any,
) -> Meta:
    """`names` are the choices of a setting that takes other text too. Without a `role`, it has its class's."""
    extra = {"group": group, "names": names, "role": role, "agreement": agreement, "form": form}
    return Meta(description=text, extra=extra, **limits)


@dataclass(frozen=True)
class Setting:
    """What is declared about one setting. `default` is None where the model supplies it."""

    name: str
    group: str
    help: str
    annotation: Any
    kind: Any
    choices: tuple[str, ...]
    default: Any
    role: Role = Role.TECHNIQUE
    agreement: Agreement = Agreement.RESUMING
    form: Form | None = None


class Dependency(NamedTuple):
    """While `is_off` holds for the value of `setting`, the `dependents` mean nothing."""

    setting: str
    is_off: Callable[[Any], bool]
    dependents: tuple[str, ...]


def is_function(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def as_text(value: Any) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict) and not all(isinstance(one, str) for one in value.values()):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return shlex.join(f"{name}={text}" for name, text in value.items())
    if isinstance(value, list | tuple) and all(isinstance(one, str) for one in value):
        return shlex.join(value)
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(value)
