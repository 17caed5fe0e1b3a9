"""Which stored runs a request need not repeat, and what tells one state of the code from another."""

import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner.preflight.machine import Origin
from runner.preflight.schedule import schedule
from runner.preflight.suites import Member
from runner.results.analysis.entry import into_entries
from runner.supervisor.environment import describe_environment
from runner.supervisor.launch import worker_environment
from runner.supervisor.resume import resume
from runner.supervisor.sources import describe_sources
from tests.support.journals import opening_events, stored_run
from tests.support.machines import NO_GPU
from vidbench.settings.presets import load_preset


@pytest.fixture
def plans(tmp_path):
    (tmp_path / "mine.py").write_text("")
    members = [Member(load_preset("wan_stock"), changes) for changes in ({}, {"plugin": f"{tmp_path}/mine.py:go"})]
    return lambda machine=NO_GPU: schedule(members, machine, rounds=2).plans


def result_of(plan, status="ok"):
    queued = opening_events(Path("run"))[1][0]
    facts = {
        "settings": queued.settings | {name: getattr(plan.asked, name) for name in queued.settings},
        "effective": plan.effective,
    }
    environment = describe_environment(plan, worker_environment(plan, Path()))
    seat = {name: getattr(plan.seat, name) for name in ("group", "slot", "round")}
    return replace(stored_run(status=status), environment=environment, **facts, **seat)


def test_only_finished_runs_are_skipped_and_the_rest_take_their_old_places(plans):
    first = plans()
    history = [result_of(plan, status) for plan, status in zip(first, ["ok", "failed", "ok", "cancelled"], strict=True)]
    again, finished = resume(plans(), history)
    assert (finished, [plan.seat for plan in again]) == ({0: history[0], 2: history[2]}, [plan.seat for plan in first])
    entries = into_entries([*history, result_of(again[1]), result_of(again[3])])
    assert [[run.status for run in entry.runs] for entry in entries] == [["ok", "ok"]] * 2


def test_an_edited_plugin_runs_again_and_is_not_pooled_with_its_old_rounds(plans, tmp_path):
    history = list(map(result_of, plans()))
    (tmp_path / "mine.py").write_text("# faster")
    again, finished = resume(plans(), history)
    assert (list(finished), [plan.seat.slot for plan in again]) == ([0, 2], [0, 2, 0, 2])


def test_nothing_is_skipped_after_an_upgrade_or_under_another_label(plans):
    history = list(map(result_of, plans()))
    assert resume(plans(replace(NO_GPU, versions={"torch": "99"})), history)[1] == {}
    assert resume([replace(plan, label="tonight") for plan in plans()], history)[1] == {}


def test_a_checkout_gives_its_commit_and_tells_one_edit_from_another(tmp_path):
    def git(*words):
        return subprocess.check_output(
            ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=", *words], text=True
        )

    origins = {name: Origin(folder=str(tmp_path / name)) for name in ("tracked", "untracked")}
    for name in origins:
        (tmp_path / name).mkdir()
        (tmp_path / name / "code.py").write_text("")
    git("init", "-q"), git("add", "tracked"), git("commit", "-qm", "start")
    states = []
    for text in ("", "a = 1", "a = 2"):
        (tmp_path / "tracked" / "code.py").write_text(text)
        [state] = describe_sources(origins).values()
        states.append(state)
    assert {state["commit"] for state in states} == {git("rev-parse", "HEAD").strip()}
    assert ([state["dirty"] for state in states], len({state["diff_sha256"] for state in states})) == (
        [False, True, True],
        3,
    )
