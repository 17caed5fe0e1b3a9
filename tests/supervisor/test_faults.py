"""Runs that end badly, with real processes."""

import signal

import pytest

from runner import events
from runner.results.journal import JournalReader
from runner.results.store import load_history, open_run, run_folders
from runner.supervisor.queue import request_cancel
from tests.support.plugins import FAULT_STEP, plugin
from tests.support.program import QUICK, finish, is_gone, start, wait_until


def start_with(fault, preset="wan_ring2"):
    return start("--preset", preset, "--tiny", *QUICK, "--plugin", plugin(fault), "--json")


def stalled_run():
    return wait_until(lambda: [run for run in load_history().results if sum(map(len, run.step_ms)) == FAULT_STEP])[0]


def rank_pids():
    journals = [JournalReader(folder).catch_up() for folder in run_folders()]
    return [event.pid for journal in journals for event in journal if isinstance(event, events.RankStarted)]


@pytest.mark.parametrize(
    ("fault", "message"), [("raise_on_rank_1", "ValueError: planted [/fault]"), ("kill_rank_1", "without a word")]
)
def test_a_failing_rank_is_named_and_ends_the_run(fault, message):
    status, [result], errors = finish(start_with(fault))
    assert (status, result["status"]) == (1, "failed")
    assert (result["error"]["rank"], result["error"]["phase"]) == (1, "denoise")
    assert message in result["error"]["message"]
    assert message in errors
    assert result["total_s"] is None
    assert [is_gone(pid) for pid in rank_pids()] == [True, True]
    if fault == "raise_on_rank_1":
        assert [len(steps) for steps in result["step_ms"]] == [FAULT_STEP]


def test_a_second_run_waits_for_the_device_and_ctrl_c_keeps_what_was_measured():
    first = start_with("stall")
    running = stalled_run()
    second = start("--tiny", "--json")
    assert wait_until(lambda: f"waiting for {running.id}" in second.stderr.readline())
    request_cancel(load_history().results[0].id)
    status, [waiting], _ = finish(second)
    assert (status, waiting["status"], waiting["step_ms"]) == (130, "cancelled", [])

    first.send_signal(signal.SIGINT)
    status, [result], errors = finish(first)
    assert (status, result["status"], result["error"]) == (130, "cancelled", None)
    assert [len(steps) for steps in result["step_ms"]] == [FAULT_STEP]
    assert "Traceback" not in errors
    assert [is_gone(pid) for pid in rank_pids()] == [True, True]


def test_ranks_end_with_their_supervisor_and_the_run_reads_interrupted():
    supervisor = start_with("stall", "wan_stock")
    assert stalled_run().status == "running"
    supervisor.kill()
    supervisor.communicate()
    [pid] = rank_pids()
    wait_until(lambda: is_gone(pid))
    result = open_run(run_folders()[0])
    assert (result.status, len(result.step_ms[0])) == ("interrupted", FAULT_STEP)
