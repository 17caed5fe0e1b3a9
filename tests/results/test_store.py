import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from runner.results.analysis.lookup import find_run
from runner.results.reports.exports.formats import FORMATS
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.run_report import run_report
from runner.results.store.folders import load_history, open_run
from runner.results.store.listing import listing_of
from tests.support.journals import compared, stored_run
from vidbench.errors import Refusal
from vidbench.home import write_atomically


def test_a_preset_means_its_latest_successful_run():
    stored_run()
    latest = stored_run()
    stored_run(status="failed")
    assert find_run("wan_stock") == latest


def test_a_prefix_must_be_unique():
    first, _ = stored_run(), stored_run()
    assert find_run(first.id[:-1]) == first
    with pytest.raises(Refusal, match="2 runs start with"):
        find_run(first.id[:2])


def test_a_copied_folder_opens_where_it_lies(tmp_path):
    copy = shutil.copytree(stored_run().folder, tmp_path / "elsewhere")
    assert find_run(str(copy)).folder == str(copy)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"result.json": '{"format": 99}'}, "format 99"),
        ({"result.json": '{"format": 1, "id', "events.jsonl": "\0\0\n"}, "cannot be read"),
    ],
)
def test_an_unreadable_run_is_reported_and_hides_no_other(files, problem):
    good, bad = stored_run(), stored_run()
    for name, content in files.items():
        Path(bad.folder, name).write_text(content)
    history = load_history()
    assert history.results == [good]
    assert problem in history.problems[0]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:200], lambda text: json.dumps(json.loads(text) | {"settings": {}})]
)
def test_a_damaged_result_is_reported_and_read_from_the_journal(damage):
    run = stored_run()
    path = Path(run.folder, "result.json")
    path.write_text(damage(path.read_text()))
    history = load_history()
    assert (history.results[0].step_ms, history.results[0].status) == (run.step_ms, "ok")
    assert "result.json cannot be read" in history.problems[0]


@pytest.mark.parametrize(("rest", "problem"), [(b"", "is cut off in line 8"), (b"\n{}\n", "is damaged in line 8")])
def test_a_journal_keeps_the_steps_before_its_damage(rest, problem):
    folder = Path(stored_run().folder)
    (folder / "result.json").unlink()
    lines = (folder / "events.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "events.jsonl").write_bytes(b"".join(lines[:7]) + lines[7][:30] + rest)
    result = open_run(folder)
    assert (result.status, result.step_ms, result.total_s) == ("interrupted", [[100.0] * 4], None)
    assert problem in result.warnings[0]


def test_several_writers_and_a_reader_share_one_home():
    with ThreadPoolExecutor(4) as pool:
        writers, problems = [pool.submit(stored_run) for _ in range(24)], []
        while not all(writer.done() for writer in writers):
            problems += load_history().problems
    assert problems == []
    assert sorted(run.id for run in load_history().results) == sorted(writer.result().id for writer in writers)


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    write_atomically(path := tmp_path / "folder" / "file", b"old")
    with pytest.raises(TypeError):
        write_atomically(path, "not bytes")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def wrongly_typed(stored, path=()):
    """Each place in a result, with values that it cannot have."""
    items = (
        stored.items() if isinstance(stored, dict) else list(enumerate(stored))[:1] if isinstance(stored, list) else []
    )
    for key, value in items:
        yield from (((*path, key), wrong) for wrong in ("text", [["list"]], None) if type(wrong) is not type(value))
        yield from wrongly_typed(value, (*path, key))


def test_no_wrong_type_in_a_result_ends_in_a_traceback_or_hides_another_run(tmp_path):
    other = stored_run()
    source = min(Path(__file__).with_name("format_1").iterdir())
    text, opened = (source / "result.json").read_text(), 0
    for (*parents, key), wrong in wrongly_typed(json.loads(text)):
        reduce(getitem, parents, stored := json.loads(text))[key] = wrong
        (folder := Path(other.folder).with_name("edited")).mkdir(exist_ok=True)
        (folder / "result.json").write_text(json.dumps(stored))
        history = load_history()
        assert (other in history.results, len(history.results) + len(history.problems)) == (True, 2)
        for run in [run for run in history.results if run != other]:
            opened += 1
            to_markdown(run_report(run)), FORMATS["md"](compared(open_run(source), run)), listing_of(run)
    assert opened
