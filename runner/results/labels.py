"""The runs that carry a label: for each preset the latest, whatever became of it."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runner.errors import Refusal, nearest
from runner.home import home, write_atomically
from runner.results.entry import Entry, into_entries
from runner.results.result import Result
from runner.results.store import MAX_LABEL_CHARACTERS
from runner.settings.values import canonical

PREFIX = "label:"


def parse_label(typed: str) -> str:
    label = " ".join(typed.split())
    if not 0 < len(label) <= MAX_LABEL_CHARACTERS or not label.isprintable():
        raise Refusal(f"A label has 1 to {MAX_LABEL_CHARACTERS} printable characters.")
    return label


def note_request(label: str, names: Iterable[str]) -> None:
    """A label may be used every night. If tonight's run never starts, last night's must not pass for it."""
    try:
        for name in set(names):
            write_atomically(_request_file(label, name), str(time.time()).encode())
    except OSError as error:
        raise Refusal(f"{home()} cannot be written: {error.strerror}. Make room, or move VIDBENCH_HOME.") from None


def request_names(name: str, preset_reference: str) -> tuple[str, str]:
    """For `note_request`. The second tells apart the files that have one name."""
    return name, f"{name}\0{preset_reference}"


def is_current(run: Result) -> bool:
    """Whether nothing has been asked for in this run's place since."""
    return _is_since_request(run, run.name)


def _is_since_request(run: Result, name: str) -> bool:
    with suppress(OSError, ValueError):
        return run.created_at >= float(_request_file(run.label, name).read_text())
    return True


def labelled_entries(label: str, history: list[Result]) -> dict[str, Entry]:
    """By preset, in the order in which they ran. `history` is newest first.

    Where several have one name, from different files or from one command, their keys say more.
    """
    runs = [run for run in history if run.label == label and run.has_all_ranks and run.settings["scope"] != "attention"]
    if not runs:
        hint = nearest(label, {run.label for run in history if run.label}, "Give runs one with --label.")
        raise Refusal(f"No run has the label {label!r}. {hint}")
    entries = sorted(into_entries(reversed(runs)), key=lambda entry: _newest(entry).created_at)
    by_name: dict[str, dict[str, list[Entry]]] = {}
    for entry in entries:
        run = entry.lead
        of_file = by_name.setdefault(canonical(run.name), {}).setdefault(run.preset_reference, [])
        of_file[:] = [one for one in of_file if run.group and one.lead.group == run.group] + [entry]
    return {key: entry for name, files in by_name.items() for key, entry in _current(name, files).items()}


def _current(name: str, by_file: dict[str, list[Entry]]) -> dict[str, Entry]:
    if not any(is_current(_newest(entry)) for entries in by_file.values() for entry in entries):
        return {}
    found = {}
    for reference, entries in by_file.items():
        for number, entry in enumerate(entries, 1):
            key = name if len(by_file) == 1 else f"{name} ({reference})"
            if _is_since_request(_newest(entry), request_names(entry.lead.name, reference)[1]):
                found[key if number == 1 else f"{key} #{number}"] = entry
    return found


def _newest(entry: Entry) -> Result:
    return max(entry.runs, key=lambda run: run.created_at)


def _request_file(label: str, name: str) -> Path:
    return home() / "labels" / hashlib.sha256(repr((label, canonical(name))).encode()).hexdigest()[:32]
