"""The runs that carry a label: for each preset the latest, whatever became of it."""

from runner.results.analysis.entry import Entry, into_entries
from runner.results.store.labels import is_current, request_names
from runner.results.store.result import Result
from vidbench.errors import Refusal, nearest
from vidbench.settings.values import canonical


def labelled_entries(label: str, history: list[Result]) -> dict[str, Entry]:
    """By preset, in the order in which they ran. `history` is newest first.

    Where several have one name, from different files or from one command, their keys say more.
    """
    runs = [run for run in history if run.label == label and run.has_all_ranks and run.kind.times_the_workload]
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
            if is_current(_newest(entry), request_names(entry.lead.name, reference)[1]):
                found[key if number == 1 else f"{key} #{number}"] = entry
    return found


def _newest(entry: Entry) -> Result:
    return max(entry.runs, key=lambda run: run.created_at)
