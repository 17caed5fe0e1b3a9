"""One run from its folder to its result."""

import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner import events
from runner.events import Event, Status
from runner.faults import Fault
from runner.kinds import COMMAND, LOAD_TEST
from runner.preflight.plan import Job, Plan
from runner.redaction import redact
from runner.results.store.folders import LABEL, LOG, new_run_folder, save_result
from runner.results.store.journal import JOURNAL, JournalWriter
from runner.results.store.result import Result
from runner.results.store.state import RunState
from runner.results.store.summarize import summarize
from runner.slurm_jobs import ending_in_the_log
from runner.supervisor import queue
from runner.supervisor.command_monitor import CommandMonitor
from runner.supervisor.environment import describe_environment
from runner.supervisor.launch import JOB_FILE, start_torchrun, worker_environment
from runner.supervisor.listener import Listener
from runner.supervisor.load_monitor import LoadMonitor
from runner.supervisor.monitor import Launch, Monitor, Recorder
from runner.supervisor.node_link import NodeLink
from runner.supervisor.node_monitors import FirstNodeMonitor, OtherNodeMonitor
from runner.supervisor.run_log import RunLog
from runner.supervisor.scratch import scratch_space
from runner.supervisor.turn import check_idle_cards, wait_for_devices
from vidbench.errors import Refusal
from vidbench.home import SETTINGS_FILE, write_atomically
from vidbench.settings.consent import agree_to, code_in
from vidbench.settings.plan_file import encode_plan

Observer = Callable[[Event, RunState], None]

# Each with the cause that a result gives. Ctrl-C needs none.
_STOP_SIGNALS: dict[int, str] = {
    signal.SIGINT: "",
    signal.SIGTERM: "Its supervisor got SIGTERM, as at a job's time limit.",
    signal.SIGHUP: "Its terminal was closed. A run outlives it under nohup, or when the dashboard started it.",
}
_MONITORS = {COMMAND: CommandMonitor, LOAD_TEST: LoadMonitor}
_FOREIGN_TEXT = (
    events.Failed,
    events.Warned,
    events.CompileMessage,
    events.RankStack,
    events.RunStarted,
    events.Diagnosed,
    events.Checked,
)


def supervise(plan: Plan, observe: Observer = lambda event, state: None, submitted: Path | None = None) -> Result:
    """Runs the plan when its devices are free. Call it from the main thread: a signal cancels the run.

    A job gives the folder in which it was `submitted`.
    """
    check_idle_cards(plan)
    with _stop_signals() as signalled, _open_run(plan, submitted) as (folder, journal):
        state = journal.state

        def record(event: Event) -> None:
            journal.append(event := _without_secrets(event))
            observe(event, state)

        def is_deleted() -> bool:
            return not (folder / JOURNAL).exists()

        recorder = Recorder(
            state, record, lambda: bool(signalled) or queue.cancel_requested(folder.name) or is_deleted()
        )
        if state.queued is None:
            record(opening_event(plan, folder))
        else:
            record(events.Observed(facts=plan.effective))
            for notice in [one for one in plan.notices if one not in state.queued.notices]:
                record(events.Warned(notice))
        try:
            placed = wait_for_devices(plan, folder.name, recorder)
            status = _execute(placed, folder, recorder) if placed else "cancelled"
        except (OSError, Refusal) as error:
            status = "failed"
            if not is_deleted():
                record(events.Failed(None, state.lead.phase, f"The supervisor cannot go on: {error}"))
        if is_deleted():
            status = "cancelled"
            record(events.Failed(None, state.lead.phase, "Its folder was deleted, so nothing is saved."))
        if submitted and status != "ok" and (ending := ending_in_the_log(folder)):
            # Slurm signals the ranks too, so they may have failed first.
            status, began_at = ending[0], state.started_at or 0
            record(events.Failed(None, state.lead.phase, ending[1], kind=Fault.SLURM, at=began_at))
        elif status == "cancelled" and signalled and (cause := _STOP_SIGNALS[signalled[0]]):
            record(events.Failed(None, state.lead.phase, cause))
        record(events.RunEnded(status=status))
        result = replace(summarize(state, folder), label=plan.label)
        result = result if is_deleted() else _saved(result)
    if signalled and status != "cancelled" and not submitted:
        signal.raise_signal(signalled[0])  # Too late for this run, but it must still stop a suite.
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
        idle_notices=list(plan.idle_notices),
        notices=list(plan.notices),
        **msgspec.structs.asdict(plan.seat),
    )


@contextmanager
def _open_run(plan: Plan, submitted: Path | None) -> Iterator[tuple[Path, JournalWriter]]:
    with ExitStack() as stack:
        if submitted:
            folder, journal = submitted, stack.enter_context(JournalWriter(submitted, goes_on=True))
        else:
            folder, journal = stack.enter_context(new_run(plan))
        with _refusing_if_unwritable(folder):
            stack.enter_context(queue.hold_ticket(folder.name, plan))
        yield folder, journal


@contextmanager
def _refusing_if_unwritable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise Refusal(f"{folder} cannot be written: {error.strerror}. Make room, or move VIDBENCH_HOME.") from None


@contextmanager
def new_run(plan: Plan) -> Iterator[tuple[Path, JournalWriter]]:
    folder = new_run_folder()
    with ExitStack() as stack:
        with _refusing_if_unwritable(folder):
            stored = plan.asked
            if plan.step_plan:
                write_atomically(folder / events.STEP_PLAN_FILE, encode_plan(plan.step_plan))
                stored = replace(stored, step_plan=events.STEP_PLAN_FILE)
            write_atomically(folder / SETTINGS_FILE, msgspec.toml.encode(stored))
            with suppress(Refusal):  # Its result will vouch for it too.
                agree_to(code_in(folder, msgspec.structs.asdict(plan.asked)))
            if plan.label:
                write_atomically(folder / LABEL, plan.label.encode())
            journal = stack.enter_context(JournalWriter(folder))
        yield folder, journal


def _without_secrets(event: Event) -> Event:
    if not isinstance(event, _FOREIGN_TEXT):
        return event
    return msgspec.convert(redact(msgspec.to_builtins(event)), type(event))


def _saved(result: Result) -> Result:
    try:
        save_result(result)
    except OSError as error:
        return replace(result, warnings=[*result.warnings, f"result.json could not be saved: {error.strerror}."])
    return result


def _execute(plan: Plan, folder: Path, recorder: Recorder) -> Status:
    with (
        scratch_space() as (scratch, socket_path),
        closing(Listener(socket_path)) as listener,
        closing(RunLog(folder / LOG)) as log,
    ):
        job = Job(plan, folder=str(folder), socket=str(socket_path), scratch=str(scratch))
        (scratch / JOB_FILE).write_bytes(msgspec.json.encode(job))
        variables = worker_environment(plan, scratch)
        recorder.record(events.RunStarted(environment=describe_environment(plan, variables)))
        link = NodeLink(plan.nodes, plan.interpreter.executable, variables, log.pipe) if plan.nodes.count > 1 else None
        launch = Launch(job, start_torchrun(plan, scratch, log.pipe), listener, log)
        if link is None:
            return _MONITORS.get(plan.kind, Monitor)(launch, recorder).follow()
        return (OtherNodeMonitor if plan.nodes.rank else FirstNodeMonitor)(launch, recorder, link).follow()


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Collects the signals that ask to stop. One that is ignored, as under nohup, stays ignored."""
    received: list[int] = []
    with ExitStack() as restoring:
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous = signal.signal(number, lambda number, frame: received.append(number))
                restoring.callback(signal.signal, number, previous)
        yield received
