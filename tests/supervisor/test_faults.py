"""Runs that end badly, with real processes. tests/benchmarks/repeat_faults.py repeats and times them."""

import os
import pty
import re
import resource
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from runner import events
from runner.results.store.folders import load_history, open_run
from runner.results.store.journal import JOURNAL, JournalReader
from runner.supervisor.queue import request_cancel
from tests.support.faults import on_this_device, processes_in, stalled_run, start_with, torchrun_of
from tests.support.plugins import FAULT_STEP, plugin
from tests.support.program import QUICK, call, finish, start, wait_until

TOKEN = "correct-horse-battery"


def last_step_at(result):
    journal = JournalReader(Path(result["folder"])).catch_up()
    return max(event.at for event in journal if isinstance(event, events.StepEnded))


def steps_of(result):
    return [len(steps) for steps in result["step_ms"]]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise_on_rank_1", "ValueError: planted [/fault]"), ("kill_rank_1", "killed"), ("exit_rank_1", "exited early")],
)
def test_a_failing_rank_is_named_and_ends_the_run(all_gone, request, fault, message):
    if fault != "kill_rank_1":  # There the other rank's collective fails too, and must not get the blame.
        request.getfixturevalue("without_a_model")
    status, [result], errors = finish(start_with(fault, preset="wan_ring2"))
    all_gone(last_step_at(result))
    assert (status, result["status"], result["total_s"]) == (1, "failed", None)
    assert (result["error"]["rank"], result["error"]["phase"]) == (1, "denoise")
    assert message in result["error"]["message"]
    assert message in errors
    assert steps_of(result) == [FAULT_STEP]


@pytest.mark.parametrize(
    ("fault", "phase", "steps"), [("exhaust_memory", "denoise", FAULT_STEP), ("exhaust_memory_in_decode", "decode", 4)]
)
def test_running_out_of_memory_keeps_the_steps(all_gone, fault, phase, steps):
    status, [result], _ = finish(start_with(fault, "--scope", "pipeline"))
    all_gone(last_step_at(result))
    assert (status, result["error"]["rank"], result["error"]["phase"]) == (1, 0, phase)
    assert re.match(f"Out of memory.* while {phase[:-1]}ing. Try ", result["error"]["message"])
    assert (steps_of(result), result["total_s"]) == ([steps], None)


def test_a_hang_names_the_rank_that_is_not_waiting_and_gives_every_stack(all_gone, capsys):
    status, [result], _ = finish(start_with("hang_rank_1", "--timeout", 10, preset="wan_ring2"))
    all_gone(last_step_at(result) + 10)
    assert (status, result["error"]["rank"], result["error"]["phase"]) == (1, 1, "denoise")
    assert "stuck_in_a_plugin" in result["error"]["message"]
    assert steps_of(result) == [FAULT_STEP]
    assert ["stuck_in_a_plugin" in result["stacks"][rank] for rank in "01"] == [False, True]
    assert "ring" in result["stacks"]["0"]
    assert "Rank 0, innermost call first" in call(capsys, "show", result["id"])[1]


def test_a_killed_torchrun_is_the_cause(all_gone, without_a_model, monkeypatch, tmp_path):
    (long := tmp_path / ("long" * 40)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    supervisor = start_with("stall")
    stalled_run()
    torchrun_of(supervisor).kill()
    killed_at = time.time()
    status, [result], _ = finish(supervisor)
    all_gone(killed_at)
    assert (status, result["error"]["phase"], steps_of(result)) == (1, "denoise", [FAULT_STEP])
    assert result["error"]["message"].startswith("torchrun was killed by SIGKILL")
    assert list(long.glob("vidbench-*")) == []


def test_a_run_whose_supervisor_is_killed_reads_interrupted_and_the_queue_goes_on(
    all_gone, without_a_model, home, monkeypatch
):
    supervisor = start_with("stall")
    running = stalled_run()
    assert running.status == "running"
    doomed = {process for process in processes_in(home) if process.ppid() != os.getpid()}
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    following = start_with("leak_the_token")
    assert wait_until(lambda: f"waiting for {running.id}" in following.stderr.readline())
    supervisor.kill()
    killed_at = time.time()
    supervisor.communicate()
    wait_until(lambda: not doomed & set(processes_in(home)), 60)
    cleared_after_s = time.time() - killed_at
    result = open_run(Path(running.folder))
    assert (result.status, result.error.phase, len(result.step_ms[0])) == ("interrupted", "denoise", FAULT_STEP)

    _, [result], errors = finish(following)
    all_gone(time.time() - cleared_after_s)
    assert (steps_of(result), result["error"]["message"]) == ([FAULT_STEP], "ValueError: refused [hidden]")
    assert "logging in with [hidden]" in Path(result["folder"], "run.log").read_text()
    assert not [path for path in Path(result["folder"]).iterdir() if TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in errors


def test_a_run_listens_on_loopback_alone_makes_others_wait_and_ends_at_ctrl_c(all_gone, home):
    first = start_with("stall", preset="wan_ring2")
    running = stalled_run()
    sockets = [one for process in processes_in(home) for one in process.net_connections("inet")]
    assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
    [path] = {one.laddr for one in psutil.Process(first.pid).net_connections("unix") if one.laddr}
    assert stat.S_IMODE(Path(path).parent.stat().st_mode) == 0o700

    second = start(*on_this_device("wan_stock"), "--json")
    assert wait_until(lambda: f"waiting for {running.id}" in second.stderr.readline())
    request_cancel(load_history().results[0].id)
    status, [waiting], _ = finish(second)
    assert (status, waiting["status"], waiting["step_ms"]) == (130, "cancelled", [])

    first.send_signal(signal.SIGINT)
    pressed_at = time.time()
    status, [result], errors = finish(first)
    all_gone(pressed_at)
    assert (status, result["status"], result["error"], steps_of(result)) == (130, "cancelled", None, [FAULT_STEP])
    assert "Traceback" not in errors


def test_ctrl_c_again_does_not_cut_the_clearing_up_short(all_gone, without_a_model):
    supervisor = start_with("stall")
    folder = Path(stalled_run().folder)
    pressed_at = time.time()
    while not (folder / "result.json").exists() and supervisor.poll() is None:
        supervisor.send_signal(signal.SIGINT)
        time.sleep(0.02)
    errors = supervisor.communicate()[1]
    all_gone(pressed_at)
    result = open_run(folder)
    assert (result.status, len(result.step_ms[0]), "Traceback" in errors) == ("cancelled", FAULT_STEP, False)


def test_a_journal_that_cannot_grow_ends_the_run_and_keeps_its_steps(all_gone, without_a_model):
    """A limit on file size stands in for the full disk, which needs root: the same writes fail."""
    supervisor = start_with("stall")
    folder = Path(stalled_run().folder)
    psutil.Process(supervisor.pid).rlimit(resource.RLIMIT_FSIZE, ((folder / JOURNAL).stat().st_size + 20,) * 2)
    filled_at = time.time()
    status, [result], _ = finish(supervisor)
    all_gone(filled_at)
    assert (status, result["error"]["phase"], steps_of(result)) == (1, "denoise", [FAULT_STEP])
    assert f"{JOURNAL} cannot be written" in result["error"]["message"]
    assert len(open_run(folder).step_ms[0]) == FAULT_STEP


def test_a_terminal_that_closes_ends_the_run_with_that_cause(all_gone, without_a_model):
    def log_in():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
        os.login_tty(terminal)

    window, terminal = pty.openpty()
    command = [sys.executable, "-m", "runner", *on_this_device("wan_stock"), *QUICK, "--plugin", plugin("stall")]
    supervisor = subprocess.Popen(command, preexec_fn=log_in, pass_fds=[terminal])
    os.close(terminal)
    reader = subprocess.Popen(["cat"], stdin=window, stdout=subprocess.DEVNULL)
    os.close(window)
    folder = Path(stalled_run().folder)
    reader.kill()
    closed_at = time.time()
    reader.wait()
    supervisor.wait(60)
    all_gone(closed_at)
    result = open_run(folder)
    assert (result.status, len(result.step_ms[0])) == ("cancelled", FAULT_STEP)
    assert "terminal was closed" in result.error.message


def test_deleting_the_folder_of_a_queued_or_a_running_run_ends_it(all_gone, without_a_model):
    running = start_with("stall")
    first = stalled_run()
    queued = start(*on_this_device("wan_stock"), "--json")
    assert wait_until(lambda: f"waiting for {first.id}" in queued.stderr.readline())
    for supervisor, run in zip((queued, running), load_history().results, strict=True):
        shutil.rmtree(run.folder)
        deleted_at = time.time()
        status, [result], errors = finish(supervisor)
        assert (status, result["status"], "Traceback" in errors) == (130, "cancelled", False)
        assert ("folder was deleted" in result["error"]["message"], Path(run.folder).exists()) == (True, False)
    all_gone(deleted_at)
