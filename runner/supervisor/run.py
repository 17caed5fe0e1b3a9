"""One run from its folder to its result."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from runner import events
from runner.events import Event, Status
from runner.home import runs_folder, write_atomically
from runner.results.journal import JournalWriter, is_alive
from runner.results.result import Result
from runner.results.state import RunState
from runner.results.store import SETTINGS_FILE, new_run_folder, save_result
from runner.results.summarize import summarize
from runner.settings.plan import Job, Plan
from runner.supervisor import queue
from runner.supervisor.environment import describe_environment
from runner.supervisor.launch import JOB_FILE, start_torchrun, worker_environment
from runner.supervisor.listener import Listener
from runner.supervisor.monitor import POLL_S, Monitor

Observer = Callable[[Event, RunState], None]

_REREAD_QUEUE_S = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def supervise(plan: Plan, observe: Observer = lambda event, state: None) -> Result:
    """Runs the plan when its devices are free. Call it from the main thread: a signal cancels the run."""
    folder = new_run_folder()
    write_atomically(folder / SETTINGS_FILE, msgspec.toml.encode(plan.asked))
    with _stop_signals() as signalled, JournalWriter(folder) as journal, queue.hold_ticket(folder.name, plan):

        def record(event: Event) -> None:
            journal.append(event)
            observe(event, journal.state)

        def cancelled() -> bool:
            return bool(signalled) or queue.cancel_requested(folder.name)

        record(opening_event(plan, folder))
        status: Status = "cancelled"
        if _wait_for_devices(folder.name, journal.state, record, cancelled):
            status = _execute(plan, folder, journal.state, record, cancelled)
        if status == "ok" and (check := journal.state.check) and check.verdict == "failed":
            record(events.Failed(rank=0, phase="check", message=check.reason))
            status = "failed"
        record(events.RunEnded(status=status))
        result = summarize(journal.state, folder)
        save_result(result)
        return result


def opening_event(plan: Plan, folder: Path) -> events.RunQueued:
    return events.RunQueued(
        format=events.FORMAT,
        id=folder.name,
        preset=plan.preset,
        command=plan.command,
        world_size=plan.actual.world_size,
        settings=msgspec.json.decode(msgspec.json.encode(plan.asked)),
        effective=plan.effective,
        notices=list(plan.notices),
        **msgspec.structs.asdict(plan.seat),
    )


def _wait_for_devices(
    run_id: str, state: RunState, record: Callable[[Event], None], cancelled: Callable[[], bool]
) -> bool:
    while not cancelled():
        changed_at, asked_at = queue.last_change(), time.monotonic()
        ahead = queue.take_turn(run_id)
        if not ahead:
            return True
        if ahead != state.waiting_behind:
            record(events.RunWaiting(behind=ahead))
        # Reading the whole queue in every waiting run would take a core from the one that is being timed.
        while time.monotonic() < asked_at + _REREAD_QUEUE_S:
            time.sleep(POLL_S * 3)
            if queue.last_change() != changed_at or not is_alive(runs_folder() / ahead[0]) or cancelled():
                break
    return False


def _execute(
    plan: Plan, folder: Path, state: RunState, record: Callable[[Event], None], cancelled: Callable[[], bool]
) -> Status:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vidbench-", ignore_cleanup_errors=True)))
        # A socket's path ends at 107 bytes, which a cluster's TMPDIR can exceed. Only its owner can enter the folder.
        socket_path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vidbench-", dir="/tmp")), "socket")
        listener = stack.enter_context(closing(Listener(socket_path)))
        job = Job(plan, folder=str(folder), socket=str(socket_path), store=str(scratch / "store"))
        (scratch / JOB_FILE).write_bytes(msgspec.json.encode(job))
        record(events.RunStarted(environment=describe_environment(plan, worker_environment(plan, scratch))))
        monitor = Monitor(start_torchrun(plan, scratch, folder), listener, state, record, folder)
        return monitor.follow(plan.actual.world_size, cancelled)


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Collects the signals that ask to stop. One that is ignored, as under nohup, stays ignored."""
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in _STOP_SIGNALS
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
