"""Keeps tokens out of results and logs."""

import os
import re
from typing import Any

SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY|CREDENTIALS?)($|_)", re.IGNORECASE)

_HIDDEN = "[hidden]"
# The hub's tokens, an HTTP header's, and the password in a URL.
_SHAPES = (
    r"hf_[A-Za-z0-9]{30,}",
    r"hf_(?:oauth|jwt)_[\w.-]+",
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=://)[^/\s@:]+:[^/\s@]+(?=@)",
)
# Many a variable with KEY in its name holds an ordinary word.
_SHORTEST_SECRET, _SHORTEST_KEY = 8, 20


def secrets_pattern() -> re.Pattern[str]:
    """Matches what is shaped like a token, and the value of each variable that is named like a secret."""
    values = [
        value
        for name, value in os.environ.items()
        if (found := SECRET_NAME.search(name))
        and len(value) >= (_SHORTEST_KEY if found[2].upper() == "KEY" else _SHORTEST_SECRET)
        and not os.path.lexists(value)
    ]
    return re.compile("|".join([*map(re.escape, sorted(values, key=len, reverse=True)), *_SHAPES]))


def redact(value: Any, secrets: re.Pattern[str]) -> Any:
    """Of text, or of all text in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: redact(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item, secrets) for item in value]
    return secrets.sub(_HIDDEN, value) if isinstance(value, str) else value
