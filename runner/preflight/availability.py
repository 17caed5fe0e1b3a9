"""Whether each named preset can run on this machine."""

from dataclasses import dataclass

from runner.preflight.machine import Machine
from runner.preflight.plan import Plan
from runner.preflight.planning import preflight
from vidbench.errors import Refusal
from vidbench.settings.presets import Preset, load_preset, preset_files
from vidbench.settings.values import Values


@dataclass(frozen=True)
class Availability:
    """`preset` is None when the file does not read. `plan` is None when it cannot run, and `problem` says why."""

    name: str
    preset: Preset | None
    plan: Plan | None
    problem: str | None


def check_preset(name: str, machine: Machine, overrides: Values | None = None) -> Availability:
    preset = None
    try:
        preset = load_preset(name)
        return Availability(preset.name, preset, preflight(preset, overrides or {}, machine), None)
    except Refusal as refusal:
        return Availability(name, preset, None, str(refusal))


def check_all_presets(machine: Machine) -> list[Availability]:
    return [check_preset(name, machine) for name in sorted(preset_files())]
