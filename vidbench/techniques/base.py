"""What a technique declares. The flags, the form, the rules, the check's limits and the tuner follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, Literal

from vidbench.pipelines.target import Stage, Target
from vidbench.settings.declaring import Dependency
from vidbench.settings.hardware import Gpu, Hardware
from vidbench.settings.model import Model
from vidbench.settings.schema import DEFAULTS, Settings


@dataclass(frozen=True)
class Loss:
    """The relative errors that the output check allows a lossy setting. docs/check.md has the measurements."""

    name: str
    output: float = 0.0
    attention: float = 0.0
    decode: float = 0.0
    # Its products run at twice the card's 16-bit peak.
    in_8_bits: bool = False
    # It leaves out much of some steps' work, so nothing bounds how far those are from stock.
    skips_steps: bool = False
    skips_by_the_data: bool = False


class Idle(str):
    """A notice that a setting has no effect on this run."""


def idle(setting: str, reason: str) -> Idle:
    return Idle(f"{reason}; {setting} changes nothing.")


class Purpose(IntEnum):
    """Why `tune` tries an option. Where two options set the same thing, the one with the earlier purpose wins."""

    SAVES_MEMORY = auto()
    # Only a PSNR limit bounds its error, and only a whole run shows its speed.
    CACHE = auto()
    KERNEL = auto()
    QUANTISES = auto()
    # Tried last, because it may compile for minutes.
    AUTOTUNES = auto()
    FAST = auto()
    EXTRA = auto()
    # Saves memory too. Whether it can fit depends on what the others leave on the card.
    BUDGET = auto()


@dataclass(frozen=True)
class Option:
    """Settings that `tune` may try. Options of one name are tried as one, and those of a lower `rank` come first.

    `frees` names the phases in which it saves memory. The lower its rank, the more it saves, and the more it costs.
    A lossy one goes on through `bolder` while it meets the PSNR limit, or through `milder` until it does.
    """

    name: str
    purpose: Purpose
    values: dict[str, Any]
    rank: int = 0
    frees: tuple[Literal["denoise", "decode"], ...] = ()
    milder: tuple[dict[str, Any], ...] = ()
    bolder: tuple[dict[str, Any], ...] = ()


# The parts of the fast presets. A run is too dear to try them one by one.
_FAST_BUNDLES = ("less_work", "kernel", "compile", "fusion", "decoder")


def fast(bundle: str, **values: Any) -> Option:
    return Option(bundle, Purpose.FAST, values, _FAST_BUNDLES.index(bundle))


class Technique:
    """Its methods are called only while it is on. Those that refuse raise a `Refusal`, and change nothing."""

    # The names of its settings.
    fields: ClassVar[tuple[str, ...]]
    stage: ClassVar[Stage]
    part: ClassVar[Literal["transformer", "encoders", "vae", "decoder"]] = "transformer"
    needs_family: ClassVar[bool] = False
    # It leaves out so much of stock's arithmetic that a run may seem to beat the card's peak.
    skips_work: ClassVar[bool] = False
    # It needs them as plain numbers, so packed ones are unpacked first.
    reads_weights: ClassVar[bool] = False
    dependencies: ClassVar[tuple[Dependency, ...]] = ()
    tuning: ClassVar[tuple[Option, ...]] = ()

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.values = {name: getattr(settings, name) for name in self.fields}

    @property
    def changed(self) -> dict[str, Any]:
        """Those of its settings that are not at their default."""
        return {name: value for name, value in self.values.items() if value != DEFAULTS[name]}

    @property
    def is_on(self) -> bool:
        """Its first setting decides."""
        return self.fields[0] in self.changed

    def loss(self, model: Model | None) -> Loss | None:
        """None if it is exact. A stored result has no `model`."""
        return None

    def stand_ins(self) -> dict[str, Any]:
        """The values that take the place of those that need CUDA."""
        return {}

    def least_warmup_steps(self, model: Model) -> int:
        """That a benchmark needs, so that no timed repeat pays for anything that happens once."""
        return 0

    def needs_own_processors(self, model: Model) -> bool:
        """Whether diffusers' attention processors must give way to vidbench's."""
        return False

    def refuse_settings(self) -> None:
        """For other settings that it cannot go with."""

    def refuse_model(self, model: Model) -> None:
        """Whatever video is asked of it."""

    def refuse_workload(self, model: Model) -> None:
        """For the one video that a run asks for. `vidbench.apply` knows none, and does not call this."""

    def refuse_hardware(self, gpus: tuple[Gpu, ...], hardware: Hardware) -> None:
        """`gpus` are the cards in use."""

    def notices(self, model: Model) -> Iterable[str]:
        return ()

    def prepare(self, target: Target) -> None:
        """Refuses this pipeline, or loads what `apply` needs. All techniques do this before any is applied."""

    def apply(self, target: Target) -> None:
        """Must stay right for any call. Where its assumption may fail, it looks at `target.calls`, or at the input."""
