"""What the dashboard remembers between starts."""

from contextlib import suppress

import msgspec

from vidbench.home import home, write_atomically

_FILE = "dashboard.json"


class Preferences(msgspec.Struct):
    theme: str = "textual-dark"


def load_preferences() -> Preferences:
    with suppress(OSError, ValueError):
        return msgspec.json.decode((home() / _FILE).read_bytes(), type=Preferences)
    return Preferences()


def save_preferences(preferences: Preferences) -> None:
    with suppress(OSError):
        write_atomically(home() / _FILE, msgspec.json.encode(preferences))
