"""Finds the queued and running runs that a user means."""

from contextlib import suppress
from pathlib import Path

from runner.results.store.folders import open_run
from runner.results.store.result import Result
from runner.supervisor.queue import tickets
from vidbench.errors import Refusal
from vidbench.home import runs_folder
from vidbench.settings.values import canonical

RUN_HELP = "a run id or the start of one, a run folder, a preset, or a group id"


def live_runs() -> list[Result]:
    """In the queue's order."""
    runs = []
    for ticket in tickets():
        with suppress(Refusal):  # Its journal is still empty.
            runs.append(open_run(runs_folder() / ticket.run_id))
    return runs


def matching_live_runs(wanted: str) -> list[Result]:
    """Several only for a group, because any other name that fits several is likely a slip."""
    runs = live_runs()
    if members := [run for run in runs if run.group == wanted]:
        return members
    matches = [run for run in runs if wanted and _is_meant(run, wanted)]
    if len(matches) > 1:
        raise Refusal(f"{wanted!r} fits {len(matches)} runs: {', '.join(run.id for run in matches)}. Give an id.")
    return matches


def _is_meant(run: Result, wanted: str) -> bool:
    by_name = run.id.startswith(wanted) or canonical(run.preset) == canonical(wanted)
    return by_name or Path(run.folder).resolve() == Path(wanted).resolve()
