"""Picks runs out of the history."""

from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from runner.results.store.folders import History, load_history
from runner.results.store.listing import Lister, Listing, Unreadable
from vidbench.settings.values import canonical


@dataclass(frozen=True)
class Selection:
    """A preset or a label must match whole, and may have wildcards. Of a model or a card, a part is enough."""

    preset: str | None = None
    model: str | None = None
    label: str | None = None
    status: str | None = None
    card: str | None = None
    since: date | None = None
    until: date | None = None

    def holds(self, run: Listing) -> bool:
        day = date.fromtimestamp(run.created_at)
        return (
            (self.preset is None or _matches(canonical(run.preset), canonical(self.preset)))
            and (self.label is None or _matches(run.label.casefold(), " ".join(self.label.casefold().split())))
            and (self.status is None or self.status in (run.status, run.check.verdict))
            and _is_in(self.model, run.effective.model, run.settings.model_id)
            and _is_in(self.card, run.card, *run.environment.devices)
            and (self.since or day) <= day <= (self.until or day)
        )


def list_selected(selection: Selection) -> tuple[list[Listing], list[Unreadable]]:
    """A run that cannot be read may be a match."""
    listings, unreadable = Lister().list_runs()
    return list(filter(selection.holds, listings)), unreadable


def select(selection: Selection) -> History:
    listings, unreadable = list_selected(selection)
    return load_history([*(Path(run.folder) for run in listings), *(Path(one.folder) for one in unreadable)])


def _matches(text: str, pattern: str) -> bool:
    return text == pattern or fnmatchcase(text, pattern.replace("[", "[[]"))


def _is_in(part: str | None, *texts: str) -> bool:
    return part is None or any(part.strip().casefold() in text.casefold() for text in texts)
