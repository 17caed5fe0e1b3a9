"""Where vidbench keeps things."""

import os
import secrets
from pathlib import Path

from platformdirs import user_data_path

# Found from this file, not by import: the working folder may have a `presets` of its own.
INSTALL_ROOT = Path(__file__).resolve().parent.parent
_IN_THE_WHEEL = INSTALL_ROOT / "vidbench" / "presets"
SHIPPED_PRESETS = _IN_THE_WHEEL if _IN_THE_WHEEL.is_dir() else INSTALL_ROOT / "presets"

# In a run's folder.
RESULT_FILE = "result.json"
SETTINGS_FILE = "settings.toml"


def home() -> Path:
    return Path(os.environ.get("VIDBENCH_HOME") or user_data_path("vidbench")).expanduser().absolute()


def runs_folder() -> Path:
    return home() / "runs"


def user_presets_folder() -> Path:
    return home() / "presets"


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part, also after a loss of power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
