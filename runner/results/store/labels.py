"""Labels as users type them, and when runs were last asked for under each."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runner.redaction import holds_secret
from runner.results.store.folders import MAX_LABEL_CHARACTERS
from runner.results.store.result import Result
from vidbench.errors import Refusal
from vidbench.home import home, write_atomically
from vidbench.settings.values import canonical

PREFIX = "label:"


def parse_label(typed: str) -> str:
    label = " ".join(typed.split())
    if not label:
        raise Refusal("The label is empty. If a script takes it from a variable or a file, that has no value yet.")
    if len(label) > MAX_LABEL_CHARACTERS or not label.isprintable():
        raise Refusal(f"A label has at most {MAX_LABEL_CHARACTERS} printable characters.")
    if holds_secret(label):
        raise Refusal("A label is stored with the result, and this one seems to hold a secret.")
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


def is_current(run: Result, name: str = "") -> bool:
    """Whether nothing has been asked for in this run's place since. `name` is one of its `request_names`."""
    with suppress(OSError, ValueError):
        return run.created_at >= float(_request_file(run.label, name or run.name).read_text())
    return True


def _request_file(label: str, name: str) -> Path:
    return home() / "labels" / hashlib.sha256(repr((label, canonical(name))).encode()).hexdigest()[:32]
