"""Months of runs: filters, notes, trends, packed files and costs."""

import json
import time
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner.results.store.folders import load_history, save_result, set_label
from tests.support.journals import FAILED, live_run, stored_run, with_output
from tests.support.program import call


def aged(run, days, **environment):
    save_result(run := replace(run, created_at=time.time() - days * 86_400, environment=run.environment | environment))
    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--preset", "WAN-*"], ["wan_fast", "wan_stock"]),
        (["--preset", "wan"], []),
        (["--model", "ltx-video"], ["ltx_stock"]),
        (["--label", "nightly  [a]"], ["wan_fast"]),
        (["--status", "failed"], ["ltx_stock"]),
        (["--card", "a100"], ["wan_stock"]),
        (["--since", "7d", "--status", "passed"], ["wan_fast"]),
        (["--until", time.strftime("%Y/%m/%d", time.localtime(time.time() - 30 * 86_400))], ["wan_stock"]),
    ],
)
def test_filters(capsys, flags, expected):
    aged(stored_run(), 30, devices=["NVIDIA A100-SXM4-80GB"])
    set_label(Path(aged(stored_run("wan_fast"), 2).folder), "Nightly [a]")
    stored_run("ltx_stock", status="failed", extra=[FAILED])
    assert [json.loads(line)["preset"] for line in call(capsys, "runs", "--json", *flags)[1].splitlines()] == expected


def test_an_ambiguous_day_is_refused(capsys):
    status, _, errors = call(capsys, "runs", "--since", "01/02/2026")
    assert (status, "is no day" in errors) == (2, True)


def test_a_note_and_the_versions_show_wherever_the_run_does(capsys):
    first, second = stored_run(), aged(stored_run("wan_fast"), 0, versions={"torch": "2.11.0"})
    assert call(capsys, "note", second.id, "[b]fan", "was\nloud")[0] == 0
    compare = ["compare", first.id, second.id]
    for words in (["show", second.id], compare, [*compare, "--format=csv"], [*compare, "--json"]):
        output = call(capsys, *words)[1]
        assert ("fan was loud" in output, "driver 580, torch 2.11.0" in output) == (True, True)
    assert "[b]fan was loud" in call(capsys, "runs")[1]


def test_a_trend_marks_a_new_version_and_keeps_other_cards_apart(capsys, tmp_path):
    for days, ms, torch in ((3, 1000, "2.11"), (2, 1000, "2.11"), (1, 2300, "2.13")):
        aged(stored_run(step_ms=[ms] * 3, repeats=3), days, versions={"torch": torch})
    aged(stored_run(step_ms=[9000] * 3), 0, devices=["NVIDIA L4"])
    output = call(capsys, "trend", "wan_stock", "--json", "--output", tmp_path / "t.md")[1]
    points = [(one["total_s"], one["changes"]) for one in map(json.loads, output.splitlines())]
    assert points == [(13, []), (13, []), (26, ["torch 2.11 → 2.13"]), (93, [])]
    assert "| 0.50×, slower | torch 2.11 → 2.13 |" in (tmp_path / "t.md").read_text()


def test_packed_runs_open_on_another_machine_and_replace_nothing(capsys, tmp_path, monkeypatch):
    runs = [with_output(stored_run(name=name), 1, level) for name, level in (("first", 0), ("second", 1))]
    call(capsys, "note", "second", "mine")
    with live_run() as (_, going):
        assert call(capsys, "pack", going.name, "--output", tmp_path / "runs.zip")[0] == 2
    assert call(capsys, "pack", "--status", "ok", "--output", tmp_path / "runs.zip")[0] == 0
    before = call(capsys, "compare", "first", "second", "--format=csv")[1]
    monkeypatch.setenv("VIDBENCH_HOME", str(tmp_path / "elsewhere"))
    assert call(capsys, "unpack", tmp_path / "runs.zip")[1].split() == sorted(run.id for run in runs)
    assert call(capsys, "compare", "first", "second", "--format=csv")[1] == before
    call(capsys, "note", "second", "theirs")
    assert "2 were here already" in call(capsys, "unpack", tmp_path / "runs.zip")[2]
    assert load_history().results[0].note == "theirs"


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("../escaped", 1, "outside a run's folder"),
        ("run/../../escaped", 1, "outside a run's folder"),
        ("{tmp}/escaped", 1, "outside a run's folder"),
        ("run/large.npy", 2_000_000, "over the limit"),
        ("run/result.json", 1, "cannot be read"),
    ],
)
def test_a_bad_file_is_refused_whole(capsys, tmp_path, monkeypatch, name, size, message):
    call(capsys, "pack", stored_run().id, "--output", path := tmp_path / "runs.zip")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name.format(tmp=tmp_path), bytes(size))
    monkeypatch.setenv("VIDBENCH_HOME", str(tmp_path / "elsewhere"))
    status, _, errors = call(capsys, "unpack", path, "--max-size", "1MB")
    assert (status, message in errors, list(tmp_path.rglob("escaped"))) == (2, True, []), errors
    assert [one.name for one in (tmp_path / "elsewhere").rglob("*")] == ["runs"]


def test_the_cost_of_a_video_counts_every_gpu(capsys):
    """Each takes 4 s."""
    ids = stored_run(gpu_hour_price=1.8).id, stored_run("wan_ulysses4").id

    def figures(*flags):
        rows = json.loads(call(capsys, "compare", *ids, "--json", *flags)[1])["rows"]
        return [row[name] for row in rows for name in ("videos_per_gpu_hour", "cost_per_video")]

    assert figures() == pytest.approx([900, 0.002, 225, None])
    assert figures("--gpu-hour-price", "4.5") == pytest.approx([900, 0.005, 225, 0.02])
