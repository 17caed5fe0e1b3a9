"""Stop a run, or take it out of the queue. What it has measured is kept."""

import time
from pathlib import Path

from runner.cli.flags import Parser
from runner.cli.live_runs import RUN_HELP, live_runs, matching_live_runs
from runner.cli.output import ExitStatus, say
from runner.results.analysis.lookup import find_run
from runner.results.store.folders import open_run
from runner.results.store.journal import is_alive
from runner.supervisor.queue import request_cancel
from vidbench.errors import Refusal

_PATIENCE_S = 30
_POLL_S = 0.1


def main(words: list[str]) -> int:
    parser = Parser("cancel", __doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("run", nargs="?", metavar="RUN", help=RUN_HELP)
    which.add_argument("--all", action="store_true", help="every queued and running run")
    arguments = parser.parse(words)
    runs = live_runs() if arguments.all else matching_live_runs(arguments.run)
    if not runs and not arguments.all:
        ended = find_run(arguments.run)
        raise Refusal(f"{ended.id} is neither queued nor running here: it is {ended.status}.")
    for run in reversed(runs):  # The last first, or it would start when the one ahead has gone.
        request_cancel(run.id)
    deadline = time.monotonic() + _PATIENCE_S
    for run in runs:
        while is_alive(Path(run.folder)):
            if time.monotonic() > deadline:
                say(f"{run.id} has been asked to stop, and has not within {_PATIENCE_S} s.")
                return ExitStatus.FAILED
            time.sleep(_POLL_S)
        say(f"{run.id} ({run.name}): {open_run(Path(run.folder)).status}")
    return ExitStatus.OK
