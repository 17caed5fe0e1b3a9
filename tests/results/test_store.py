import shutil
from pathlib import Path

import pytest

from runner.errors import Refusal
from runner.results.store import find_run, load_history
from tests.support.journals import stored_run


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
    ("content", "problem"), [('{"format": 1, "id', "cannot be read"), ('{"format": 99}', "format 99")]
)
def test_an_unreadable_run_is_reported_and_hides_no_other(content, problem):
    good, bad = stored_run(), stored_run()
    Path(bad.folder, "result.json").write_text(content)
    history = load_history()
    assert history.results == [good]
    assert problem in history.problems[0]
