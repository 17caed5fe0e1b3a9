"""Plans a stored run again, with the settings that it had and not those that its preset has now."""

from pathlib import Path

from msgspec.structs import replace

from runner.errors import Refusal
from runner.results.result import Result
from runner.results.store import SETTINGS_FILE
from runner.settings.machine import Machine
from runner.settings.plan import Plan, Seat
from runner.settings.preflight import preflight
from runner.settings.presets import load_preset


def plan_again(run: Result, machine: Machine) -> Plan:
    if run.effective.get("nnodes", 1) > 1:
        raise Refusal(f"{run.name} ran on several nodes. Start it on each of them: {run.command}")
    plan = preflight(load_preset(str(Path(run.folder, SETTINGS_FILE))), {}, machine)
    if plan.actual.device != (device := run.effective["device"]):
        raise Refusal(f"{run.name} ran on {device}, which this machine lacks. Start its preset instead.")
    return replace(plan, preset=run.preset, command=run.command, seat=Seat(variant=run.variant))
