"""The record of which shipped preset has run on a GPU, and with which settings."""

import csv
import hashlib
import io
import json
from pathlib import Path
from typing import NamedTuple

from vidbench.home import INSTALL_ROOT, SHIPPED_PRESETS, write_atomically
from vidbench.settings.catalogue import catalogue
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset, toml_files
from vidbench.settings.schema import Settings
from vidbench.techniques import techniques_on

RECORD = INSTALL_ROOT / "docs" / "preset-record.csv"
SUCCESSES = ("passed", "lossy")


class Row(NamedTuple):
    preset: str
    settings: str
    card: str
    torch: str
    extent: str
    verdict: str
    output_error: str


def shipped_presets():
    """Those in `peers/` need other environments, and are not among them."""
    return {name: load_preset(str(path)) for name, path in toml_files(SHIPPED_PRESETS).items()}


def settings_hash(preset):
    """Of what it states, its model's defaults, and all settings of its techniques. A new setting that is off is out."""
    stated = merge(preset.layers)
    settings = Settings.of(stated)
    model = catalogue().get(settings.model_id.lower())
    resolved = (model.defaults if model else {}) | stated | {"model_id": settings.model_id}
    for technique in techniques_on(settings):
        resolved |= technique.values
    if settings.step_plan:  # Its path is another on each machine.
        resolved["step_plan"] = Path(settings.step_plan).read_text()
    return hashlib.sha256(json.dumps(resolved, sort_keys=True).encode()).hexdigest()[:12]


def read_record(path=RECORD):
    lines = path.read_text().splitlines() if path.exists() else []
    return {row["preset"]: Row(**row) for row in csv.DictReader(lines)}


def write_record(rows, path=RECORD):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Row._fields, *sorted(rows.values())])
    write_atomically(path, text.getvalue().encode())


def unproven(presets, rows):
    """Each preset that has yet to succeed as it is now, with the reason."""
    found = {}
    for name, preset in presets.items():
        if name not in rows:
            found[name] = "has not run"
        elif rows[name].settings != settings_hash(preset):
            found[name] = "has changed since it ran"
        elif rows[name].verdict not in SUCCESSES:
            found[name] = f"ended as {rows[name].verdict}"
    return found
