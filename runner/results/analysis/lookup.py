"""Finds the runs that a user means: by id, folder, preset or group."""

import re
from pathlib import Path

from runner.results.analysis.entry import Entry, into_entries
from runner.results.store.folders import holds_run, load_history, open_run, run_folders
from runner.results.store.result import Result
from vidbench.errors import Refusal, nearest
from vidbench.home import runs_folder
from vidbench.settings.declaring import MEASUREMENT, SOURCE
from vidbench.settings.schema import SETTINGS, TECHNIQUES
from vidbench.settings.values import canonical


def find_run(wanted: str) -> Result:
    """`wanted` is a run id, a run folder, the start of an id, or a preset: its plainest successful run."""
    for folder in (runs_folder() / wanted, Path(wanted).expanduser() if wanted.startswith("~/") else Path(wanted)):
        if wanted and holds_run(folder):
            return open_run(folder.resolve())
    results = load_history().results
    if of_preset := [result for result in results if canonical(result.preset) == canonical(wanted)]:
        # A diagnosis or a load test has no times of the preset's own, so it is meant only if there is nothing else.
        if succeeded := [result for result in of_preset if result.status == "ok"]:
            return min(succeeded, key=lambda result: (not _is_comparable(result), _distance_from_preset(result)))
        raise Refusal(f"{wanted} has no successful run. Its latest is {of_preset[0].id} ({of_preset[0].status}).")
    matches = sorted(folder for folder in run_folders() if wanted and folder.name.startswith(wanted))
    if len(matches) > 1:
        examples = ", ".join(folder.name for folder in matches[-3:])
        raise Refusal(f"{len(matches)} runs start with {wanted!r}, such as {examples}. Give more of the id.")
    if not matches:
        hint = nearest(wanted, {result.preset for result in results}, "`python -m runner runs` lists them.")
        raise Refusal(f"There is no run {wanted!r}. {hint}")
    return open_run(matches[0])


def find_entries(wanted: str) -> list[Entry]:
    """Like `find_run`, but a preset brings all rounds of its latest group, and a group's id all its members."""
    results = load_history().results[::-1]
    if members := [result for result in results if result.group == wanted]:
        return into_entries(members)
    run = find_run(wanted)
    if run.group is None or canonical(wanted) != canonical(run.preset):
        return [Entry([run])]
    return into_entries([result for result in results if (result.group, result.slot) == (run.group, run.slot)] or [run])


def find_newest_entries(wanted: str) -> list[Entry]:
    """For a gate, where no older run may stand in: a preset means its newest run, whatever became of that."""
    history = load_history()
    named = [run for run in history.results if canonical(run.preset) == canonical(wanted) and _is_comparable(run)]
    if not named or holds_run(runs_folder() / wanted) or holds_run(Path(wanted)):
        return find_entries(wanted)
    newest = named[0]
    # A run's id starts with its time.
    if unreadable := [folder for folder in history.unreadable_labels if folder.name[:15] >= newest.id[:15]]:
        raise Refusal(f"The run in {max(unreadable)} cannot be read, and may be the newest of {wanted}. Give an id.")
    together = [run for run in named if newest.group and (run.group, run.name) == (newest.group, newest.name)]
    return into_entries(together[::-1] or [newest])


def _is_comparable(run: Result) -> bool:
    return run.kind.makes_the_videos and run.has_all_ranks


def _distance_from_preset(run: Result) -> int:
    """0 without flags, 1 if they only say where and how to measure, 3 if one sets a technique, and else 2."""
    names = [name for name in re.findall(r"(?:^| )--(\w+)", run.overrides) if name in SETTINGS]
    if any(name in TECHNIQUES for name in names):
        return 3
    return max((1 if SETTINGS[name].group in (SOURCE, MEASUREMENT) else 2 for name in names), default=0)
