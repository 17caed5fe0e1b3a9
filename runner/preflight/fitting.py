"""Whether a preset fits some cards, and the cheapest changes with which it would."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from runner.preflight.machine import Machine
from runner.preflight.planning import preflight
from runner.preflight.resolve import resolve
from runner.preflight.room import room_of_a_rank
from runner.preflight.weighing import Estimate, estimate, host_bytes
from vidbench.attention.choice import KERNEL_FUNCTIONS
from vidbench.errors import Refusal
from vidbench.home import home, write_atomically
from vidbench.settings.hardware import Gpu
from vidbench.settings.merging import merge
from vidbench.settings.presets import Preset
from vidbench.settings.values import Values
from vidbench.techniques import losses_of

# Each with the phases in which it saves memory.
Change = tuple[Values, set[str]]
_ALL = {"encode", "denoise", "decode"}
_NEARLY_FREE: list[Change] = [
    ({"offload_encoders": True}, _ALL),
    ({"cudagraph": False}, _ALL),
    ({"vae_slicing": True}, {"decode"}),
    *(({"vae_budget": budget}, {"decode"}) for budget in ("8GB", "5GB", "16GB")),
]
_UNBATCHED: Change = ({"guidance": "stock"}, {"denoise"})
_TILED: Change = ({"vae_tiling": True}, {"encode", "decode"})


@dataclass(frozen=True)
class Fitting:
    changes: Values
    needed: Estimate
    room_bytes: int
    host_bytes: int
    ranks: int
    losses: list[str]

    @property
    def fits(self) -> bool | None:
        """None if the weights do, and the activations are unknown."""
        return False if self.excess else True if self.needed.activations else None

    @property
    def excess(self) -> dict[str, int]:
        return {phase: size - self.room_bytes for phase, size in self.needed.needs.items() if size > self.room_bytes}


def machine_with(card: Gpu, count: int) -> Machine:
    """It has every kernel and library that runs on such cards."""
    libraries: dict[str, str | None] = dict.fromkeys(("torchvision", "cosmos_guardrail"), "any")
    return Machine(
        accelerator="cuda", gpus=(card,) * count, kernels=dict.fromkeys(KERNEL_FUNCTIONS), versions=libraries
    )


def _any_picture() -> str:
    if not (path := home() / "cache" / "blank.png").exists():
        from PIL import Image  # Late, because every command imports this file.

        Image.new("RGB", (64, 64)).save(content := io.BytesIO(), "PNG")
        write_atomically(path, content.getvalue())
    return str(path)


class Fitter:
    def __init__(self, preset: Preset, overrides: Values, machine: Machine) -> None:
        self._preset, self._overrides, self._machine = preset, overrides, machine
        model, stated = resolve(preset.layers, overrides, machine)[1], merge([*preset.layers, overrides])
        # No picture takes more room than another.
        for name in ("image", "last_image"):
            if getattr(model, name) == "required" and not stated.get(name):
                self._overrides = self._overrides | {name: _any_picture()}
        self.as_given = self._with({})

    def suggestions(self) -> list[Fitting]:
        """The exact ones first."""
        if self.as_given.fits is not False:
            return []
        if free := self._until_it_fits(_NEARLY_FREE):
            return [free]
        found: list[Fitting] = []
        for changes in self._ways():
            fitting = self._until_it_fits([*changes, *_NEARLY_FREE, _UNBATCHED, _TILED])
            if fitting and not any(one.changes.items() <= fitting.changes.items() for one in found):
                found.append(fitting)
        return sorted(found, key=lambda one: one.losses != self.as_given.losses)

    def _ways(self) -> Iterator[list[Change]]:
        """To make room for the weights."""
        if (cards := len(self._machine.gpus)) > 1:
            layout: Values = {"ulysses_degree": cards} if self.as_given.ranks == 1 else {}
            yield [(layout | {"shard_weights": True}, _ALL), ({"vae_parallel": True}, {"decode"})]
        yield [({"offload": "auto"}, _ALL)]
        yield [({"quantize": "fp8"}, _ALL), ({"layerwise_casting": True}, _ALL)]

    def _until_it_fits(self, changes: list[Change]) -> Fitting | None:
        best, taken = self.as_given, list[Values]()
        for place, (values, phases) in enumerate(changes):
            # Each try may cost a trace of some seconds.
            if best.excess.keys() - {phase for _, later in changes[place:] for phase in later}:
                return None
            tried = self._try([*taken, values]) if phases & best.excess.keys() else None
            if tried and sum(tried.excess.values()) < sum(best.excess.values()):
                best, taken = tried, [*taken, values]
        if best.excess:
            return None
        for values in taken[-2::-1]:  # A later change may have made it needless.
            fewer = [one for one in taken if one is not values]
            if (tried := self._try(fewer)) and not tried.excess:
                best, taken = tried, fewer
        return best

    def _try(self, changes: list[Values]) -> Fitting | None:
        try:
            return self._with({name: value for values in changes for name, value in values.items()})
        except Refusal:
            return None

    def _with(self, changes: Values) -> Fitting:
        plan = preflight(self._preset, self._overrides | changes, self._machine, must_fit=False)
        settings, room = plan.actual, room_of_a_rank(plan.actual, plan.gpus, self._machine)
        if not plan.kind.has_ranks:
            raise Refusal("vidbench cannot look inside a command, so it cannot say what that needs.")
        if room is None:
            raise Refusal("This run would use no GPU. Name a card, as in --card 'RTX 4090', and leave --tiny out.")
        needed = estimate(settings, plan.model, plan.interpreter)
        losses = [loss.name for loss in losses_of(settings, plan.model)]
        return Fitting(changes, needed, room, host_bytes(settings, plan.model, room), settings.world_size, losses)
