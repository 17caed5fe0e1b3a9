"""Run folders: making one, reading one, listing them, and finding the one that a user means."""

import re
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.errors import Refusal, nearest
from runner.home import runs_folder, write_atomically
from runner.results.entry import Entry, into_entries
from runner.results.journal import JOURNAL, JournalReader, NewerFormat, check_format, is_alive
from runner.results.result import Result
from runner.results.summarize import summarize
from runner.results.wholeness import check_whole
from runner.settings.schema import MEASUREMENT, SETTINGS, SOURCE
from runner.settings.values import canonical

RESULT = "result.json"
LOG = "run.log"
SETTINGS_FILE = "settings.toml"
MAX_LABEL_CHARACTERS = 80
LABEL = "label.txt"


@dataclass(frozen=True)
class History:
    """The runs that open, newest first, and a message for each that is damaged or does not open."""

    results: list[Result]
    problems: list[str]
    unreadable_labels: dict[Path, str] = field(default_factory=dict)


def new_run_folder() -> Path:
    try:
        runs_folder().mkdir(parents=True, exist_ok=True)
        while True:
            folder = runs_folder() / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
    except OSError as error:
        raise Refusal(
            f"No run can be made in {runs_folder()}: {error.strerror}. Point VIDBENCH_HOME somewhere writable."
        ) from None


def save_result(result: Result) -> None:
    write_atomically(Path(result.folder, RESULT), msgspec.json.format(msgspec.json.encode(result)) + b"\n")


def open_run(folder: Path) -> Result:
    """The stored result, or for a run without one, what its journal holds so far."""
    return _open_with_damage(folder)[0]


def _open_with_damage(folder: Path) -> tuple[Result, list[str]]:
    damage = []
    try:
        try:
            result = _read_result(folder)
        except NewerFormat:
            raise
        except (OSError, ValueError, RecursionError) as error:
            if not isinstance(error, FileNotFoundError):
                damage.append(f"{RESULT} cannot be read ({error})")
            reader = JournalReader(folder)
            reader.catch_up()
            damage += filter(None, [reader.damage])
            result = check_whole(summarize(reader.state, folder))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refusal(f"The run in {folder} cannot be read: {'; '.join([*damage, str(error)])}.") from None
    remarks = [f"{problem}. The figures are from what the journal still has." for problem in damage]
    return replace(result, folder=str(folder), label=read_label(folder), warnings=remarks + result.warnings), remarks


def _read_result(folder: Path) -> Result:
    stored = (folder / RESULT).read_bytes()
    check_format(stored)
    return check_whole(msgspec.json.decode(stored, type=Result))


def read_label(folder: Path) -> str:
    try:
        return " ".join((folder / LABEL).read_text(encoding="utf-8-sig", errors="replace").split())
    except OSError:
        return ""


def set_label(folder: Path, label: str) -> None:
    """It has a file of its own, so that a result is never written again."""
    if len(label) > MAX_LABEL_CHARACTERS:
        raise Refusal(f"A label has {MAX_LABEL_CHARACTERS} characters at most.")
    try:
        write_atomically(folder / LABEL, label.encode())
    except OSError as error:
        raise Refusal(f"{folder} cannot be labelled: {error.strerror}.") from None


def delete_run(folder: Path) -> None:
    """Of a run that is linked into the history, only the link."""
    if is_alive(folder):
        raise Refusal(f"{folder.name} has not ended. Stop it first.")
    try:
        folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    except OSError as error:
        raise Refusal(f"{folder} cannot be deleted: {error.strerror}.") from None


def run_folders() -> list[Path]:
    return [folder for folder in runs_folder().glob("*") if holds_run(folder)]


def load_history() -> History:
    results, problems, labels = [], [], {}
    for folder in run_folders():
        try:
            result, remarks = _open_with_damage(folder)
            results.append(result)
            problems += [f"In {folder}, {remark}" for remark in remarks]
        except Refusal as refusal:
            problems.append(str(refusal))
            labels[folder] = read_label(folder)
    return History(sorted(results, key=lambda result: result.created_at, reverse=True), problems, labels)


def find_run(wanted: str) -> Result:
    """`wanted` is a run id, a run folder, the start of an id, or a preset: its plainest successful run."""
    for folder in (runs_folder() / wanted, Path(wanted).expanduser() if wanted.startswith("~/") else Path(wanted)):
        if wanted and holds_run(folder):
            return open_run(folder.resolve())
    results = load_history().results
    if of_preset := [result for result in results if canonical(result.preset) == canonical(wanted)]:
        # A diagnosis has no times to compare, so it is meant only if there is nothing else.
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
    return run.settings["scope"] != "attention" and run.has_all_ranks


def _distance_from_preset(run: Result) -> int:
    """0 without flags, 1 if they only say where and how to measure, and 2 if they change what is measured."""
    names = [name for name in re.findall(r"(?:^| )--(\w+)", run.overrides) if name in SETTINGS]
    return max((1 if SETTINGS[name].group in (SOURCE, MEASUREMENT) else 2 for name in names), default=0)


def holds_run(folder: Path) -> bool:
    """A journal is empty for an instant while its run is being made."""
    try:
        return (folder / RESULT).is_file() or (folder / JOURNAL).stat().st_size > 0
    except OSError:
        return False
