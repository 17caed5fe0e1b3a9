"""Plans a stored run again, with the settings that it had and not those that its preset has now."""

from pathlib import Path

from msgspec.structs import replace

from runner.preflight.machine import Machine
from runner.preflight.plan import Plan, Seat
from runner.preflight.planning import preflight
from runner.results.store.result import Result
from vidbench.errors import Refusal
from vidbench.home import SETTINGS_FILE
from vidbench.settings.presets import load_preset


def plan_again(run: Result, machine: Machine) -> Plan:
    if run.facts.nnodes > 1:
        raise Refusal(f"{run.name} ran on several nodes. Start it on each of them: {run.command}")
    if not run.kind.follows_from_settings:
        raise Refusal(f"{run.name} is a {run.kind.name}. To start it again: {run.command}")
    plan = preflight(load_preset(str(Path(run.folder, SETTINGS_FILE))), {}, machine)
    if plan.actual.device != (device := run.facts.device):
        raise Refusal(f"{run.name} ran on {device}, which this machine lacks. Start its preset instead.")
    return replace(plan, preset=run.preset, command=run.command, seat=Seat(variant=run.variant))
