"""Following and stopping runs from the shell, with the test in the supervisor's place."""

import json
import threading

from runner import events
from runner.supervisor import queue
from tests.support.journals import MEMORY, live_run, stored_run
from tests.support.program import call, finish, start, wait_until


def test_watch_follows_a_run_and_exits_as_it_would():
    with live_run() as (journal, folder):
        watcher = start("watch", "--json")
        assert folder.name in watcher.stderr.readline()
        journal.append(events.StepEnded(0, 0, 0, 5.0, MEMORY))
        journal.append(events.Failed(0, "denoise", "planted"))
        journal.append(events.RunEnded("failed"))
    status, [result], _ = finish(watcher)
    assert (status, result["step_ms"], result["error"]["message"]) == (1, [[5.0]], "planted")


def test_watch_of_an_ended_run_prints_it_and_of_an_empty_queue_says_so(capsys):
    run = stored_run()
    status, output, _ = call(capsys, "watch", "wan_stock", "--json")
    assert (status, json.loads(output)["id"]) == (0, run.id)
    status, output, errors = call(capsys, "watch")
    assert (status, output, "Nothing is running" in errors) == (0, "", True)


def test_cancel_refuses_an_ended_run_and_a_name_that_fits_two(capsys):
    assert "neither queued nor running" in call(capsys, "cancel", stored_run().id)[2]
    assert call(capsys, "cancel")[0] == 2
    with live_run() as (_, first), live_run() as (_, second):
        status, _, errors = call(capsys, "cancel", "wan_stock")
        assert (status, first.name in errors, second.name in errors) == (2, True, True)
        assert not queue.cancel_requested(first.name) and not queue.cancel_requested(second.name)


def test_cancel_returns_when_the_run_has_gone(capsys):
    def supervise():
        with live_run() as (journal, folder):
            wait_until(lambda: queue.cancel_requested(folder.name))
            journal.append(events.RunEnded("cancelled"))

    supervisor = threading.Thread(target=supervise)
    supervisor.start()
    wait_until(queue.tickets)
    status, _, errors = call(capsys, "cancel", "--all")
    supervisor.join()
    assert (status, errors.endswith("(wan_stock): cancelled\n")) == (0, True)


def test_reordering_changes_who_is_next_and_never_overtakes_a_running_run():
    with live_run() as (_, running), live_run() as (_, second), live_run() as (_, third):
        for _ in range(3):
            queue.move(third.name, -1)
        assert [ticket.run_id for ticket in queue.tickets()] == [running.name, third.name, second.name]
        assert queue.take_turn(third.name) == [running.name]
        assert queue.take_turn(second.name) == [running.name, third.name]
