"""Every version must open the run folders in `format_1/`, whole. They are real tiny runs, and are never edited."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from runner.results.store.folders import open_run
from tests.support.program import call
from vidbench.settings.presets import load_preset

FOLDERS = sorted((Path(__file__).parent / "format_1").iterdir())
WITH_A_RESULT = [folder for folder in FOLDERS if (folder / "result.json").exists()]


def lost(stored, read, path=""):
    if isinstance(stored, dict):
        return [found for key in stored for found in lost(stored[key], read.get(key, "absent"), f"{path}/{key}")]
    if isinstance(stored, list) and len(stored) == len(read):
        return [found for pair in zip(stored, read, strict=True) for found in lost(*pair, path)]
    return [] if stored == read else [path]


def test_each_kind_of_ending_is_among_them():
    assert {open_run(folder).status for folder in FOLDERS} == {"ok", "failed", "interrupted"}


@pytest.mark.parametrize("folder", WITH_A_RESULT, ids=lambda folder: folder.name)
@pytest.mark.parametrize("left_out", ["events.jsonl", "result.json"])
def test_nothing_is_lost_from_the_result_or_from_the_journal(folder, left_out, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(left_out))
    read = json.loads(msgspec.json.encode(open_run(copy)))
    assert lost(json.loads((folder / "result.json").read_text()), read) == ["/folder"]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_each_is_shown_and_compared_and_its_preset_opens(folder, capsys):
    assert call(capsys, "show", folder)[0] == 0
    assert [call(capsys, "compare", *FOLDERS[:1], folder, "--format", kind)[0] for kind in ("md", "csv")] == [0, 0]
    assert load_preset(str(folder / "settings.toml")).layers[0]["size"] == "tiny"
