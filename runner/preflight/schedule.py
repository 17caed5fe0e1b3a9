"""Turns the members of a suite into plans, in the order in which they run."""

import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from runner.preflight.machine import Machine
from runner.preflight.plan import Plan, Seat
from runner.preflight.planning import preflight
from runner.preflight.suites import Member, check_run_count
from vidbench.errors import Refusal


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


@dataclass(frozen=True)
class Schedule:
    plans: list[Plan]
    skipped: list[Skipped]


def schedule(members: list[Member], machine: Machine, rounds: int = 1, label: str = "") -> Schedule:
    """Rounds interleave the members, A B A B, so that a drift of the machine falls on all alike."""
    check_run_count(len(members) * rounds, "This request")
    runnable, skipped = [], []
    for member in members:
        try:
            runnable.append((member, preflight(member.preset, member.overrides, machine)))
        except Refusal as refusal:
            skipped.append(Skipped(member.name, str(refusal)))
    group = secrets.token_hex(4) if len(members) * rounds > 1 else None
    plans = [
        replace(plan, preset=member.preset_name, seat=Seat(group, slot, round_index, member.variant), label=label)
        for round_index in range(rounds)
        for slot, (member, plan) in enumerate(runnable)
    ]
    baseline = runnable[0][0].preset_name if runnable else ""
    return Schedule([_yardsticks_only_for(baseline, plan) for plan in plans], skipped)


def _yardsticks_only_for(baseline: str, plan: Plan) -> Plan:
    """They double a run's time, and a comparison reads only those of one round of its baseline."""
    if plan.preset == baseline and not plan.seat.round:
        return plan
    return replace(plan, actual=replace(plan.actual, yardsticks=False))
