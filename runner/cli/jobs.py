"""`--slurm`: its flags, and a schedule's runs as jobs."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, say
from runner.cli.running import run_schedule
from runner.preflight.cluster import Cluster, find_cluster
from runner.preflight.plan import Plan
from runner.preflight.schedule import Schedule
from runner.results.store.result import Result
from runner.supervisor.following import follow
from runner.supervisor.queue import request_cancel
from runner.supervisor.run import Observer
from runner.supervisor.slurm import submit
from vidbench.errors import Refusal, counted

_OPTIONS = {
    "partition": ("NAME", "default: Slurm's"),
    "account": ("NAME", "default: Slurm's"),
    "time": ("TIME", "for each job: minutes, H:MM:SS or D-HH; default: the partition's"),
    "card": ("NAME", "Slurm's name for a kind of GPU; default: the partition's commonest"),
}


def add_slurm_flags(parser: Parser) -> None:
    group = parser.add_argument_group("Slurm")
    group.add_argument("--slurm", action="store_true", help="submit each run as a job, and wait for them")
    for name, (metavar, text) in _OPTIONS.items():
        group.add_argument(f"--{name}", metavar=metavar, help=text)


def cluster_from(arguments: argparse.Namespace, spread: int = 1) -> Cluster | None:
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    if not arguments.slurm:
        if given := [name for name, value in options.items() if value is not None]:
            raise Refusal(f"--{given[0]} is for a job. Add --slurm.")
        return None
    if (cluster := find_cluster(spread=spread, **options)).notice:
        say(cluster.notice)
    return cluster


def run_as_jobs(
    cluster: Cluster, schedule: Schedule, earlier: Mapping[int, Result], arguments: argparse.Namespace
) -> int:
    """`earlier` holds the runs that stand for plans, by their place. Some may still be in Slurm's hands."""
    requests = [cluster.request_for(plan) for plan in schedule.plans]
    try:
        folders = {
            plan.seat: Path(earlier[place].folder) if place in earlier else submit(plan, requests[place])
            for place, plan in enumerate(schedule.plans)
        }
        say(f"Submitted {counted(len(folders) - len(earlier), 'job')}. They go on if this command ends.")
        finished = {place: run for place, run in earlier.items() if run.status not in ("queued", "running")}
        return run_schedule(
            schedule, arguments, finished, elsewhere=lambda plan, observe: follow(folders[plan.seat], observe)
        )
    except KeyboardInterrupt:
        which = schedule.plans[0].seat.group or schedule.plans[0].preset
        say(f"The jobs go on. `python -m runner watch` follows them, and `python -m runner cancel {which}` ends them.")
        return ExitStatus.INTERRUPTED


def run_as_a_job(cluster: Cluster, plan: Plan, observe: Observer) -> Result:
    """For a caller whose next run depends on this one. Without it, the job is of no use."""
    folder = submit(plan, cluster.request_for(plan))
    try:
        return follow(folder, observe)
    except KeyboardInterrupt:
        request_cancel(folder.name)
        raise
