"""Turns values as people type them, in a file or on the command line, into the values of the schema."""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from vidbench.errors import Refusal, nearest
from vidbench.settings.declaring import Setting, as_text, is_function
from vidbench.settings.loras import read_lora, split_loras
from vidbench.settings.prompts import shipped_prompts
from vidbench.settings.schema import CODE_SETTINGS, FILE_SETTINGS, LORA_SETTINGS, SETTINGS, SIZE_SETTINGS
from vidbench.settings.sizes import size_in_bytes

Values = dict[str, Any]

_SHORT_CHOICES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_COMMAND = re.compile(r"""python -m runner --preset ((?:'[^']*'|"[^"\\]*"|[^\s'"\\])+) ?(.*)""", re.DOTALL)
_PATH_SETTINGS = {"cache_dir", "output_file", *FILE_SETTINGS}


def canonical(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def parse_values(raw: Mapping[str, Any], origin: str, folder: Path | None = None) -> Values:
    """Validates some settings. `origin` names their source in errors, and relative paths may start from `folder`."""
    values: Values = {}
    for key, value in raw.items():
        name = canonical(key)
        if name not in SETTINGS:
            hint = nearest(name, SETTINGS, "`python -m runner --help` lists the settings.")
            raise Refusal(f"{origin}: there is no setting {key!r}. {hint}")
        if name in values:
            raise Refusal(f"{origin}: {name} is set twice. Keep one.")
        try:
            values[name] = _locate(name, _convert(SETTINGS[name], value), folder or Path.cwd())
        except ValueError as error:
            raise Refusal(f"{origin}: {name} cannot be {value!r:.80}. {error}") from None
    return values


def headless_command(preset: str, overrides: Mapping[str, Any]) -> str:
    """The shell command that runs a preset with these settings changed."""
    return shlex.join(["python", "-m", "runner", "--preset", preset, *as_flags(overrides)])


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in settings.items():
        # As `name=value`, a text that looks like a number would come back as one.
        text = json.dumps(value, ensure_ascii=False) if name == "pipeline_args" else as_text(value)
        words += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return words


def flags_of(command: str) -> str:
    """What follows the preset in a command from `headless_command`."""
    return found[2] if (found := _COMMAND.fullmatch(command)) else ""


def preset_of(command: str) -> str:
    return shlex.split(found[1])[0] if (found := _COMMAND.fullmatch(command)) else ""


def _convert(setting: Setting, value: Any) -> Any:
    if setting.name in CODE_SETTINGS and (is_function(value) or str(value).endswith(".py")):
        return str(value).strip()
    if setting.name in SIZE_SETTINGS:
        return _size(str(value))
    if setting.choices:
        return _choose(setting.choices, str(value))
    if setting.form == "loras":
        value = split_loras(value) if isinstance(value, str) else value
    elif setting.form == "arguments":
        value = _arguments(value)
    elif setting.kind is tuple and not isinstance(value, list | tuple):
        value = "auto" if canonical(str(value)) == "auto" else str(value).strip("[] ").replace(",", " ").split()
    elif setting.kind is dict:
        value = _variables(value)
    elif setting.kind is not str and isinstance(value, str):
        word = value.strip().lower()
        value = _SWITCH_WORDS.get(word, word) if setting.kind is bool else word
    try:
        return msgspec.convert(value, setting.annotation, strict=False)
    except msgspec.ValidationError as error:
        expected = re.sub(r", got `\w+`", "", str(error)).replace("`", "")
        raise ValueError("Use true or false." if setting.kind is bool else f"{expected}.") from None


def _choose(choices: tuple[str, ...], typed: str) -> str:
    word = canonical(typed)
    for choice in choices:
        if canonical(choice) == _SHORT_CHOICES.get(word, word):
            return choice
    raise ValueError(f"The choices are {', '.join(choices)}. {nearest(word, choices)}".strip())


def _size(typed: str) -> str:
    if canonical(typed) in ("", "0", "none", "off", "false"):
        return ""
    size_in_bytes(typed)
    return "".join(typed.upper().split()).replace("I", "i")


def _variables(value: Any) -> dict[str, str]:
    if isinstance(value, dict) and not any(isinstance(item, dict | list) for item in value.values()):
        return {name: as_text(item) for name, item in value.items()}
    pairs = shlex.split(value) if isinstance(value, str) else value
    if not isinstance(pairs, list) or not all(isinstance(pair, str) and "=" in pair for pair in pairs):
        raise ValueError("Use a table, or NAME=value.")
    return dict(pair.split("=", 1) for pair in pairs)


def _arguments(value: Any) -> Any:
    """A table, or as text JSON, an inline TOML table, or `name=value` pairs."""
    if isinstance(value, list):
        return {name: one for typed in value for name, one in _arguments(typed).items()}
    if isinstance(value, str):
        table = _literal(value)
        if not isinstance(table, dict):
            pairs = [value] if value.count("=") == 1 else shlex.split(value)
            if value.lstrip().startswith("{") or not all("=" in pair for pair in pairs):
                raise ValueError("Use a table, or name=value.")
            table = {name.strip(): _literal(text) for name, text in (pair.split("=", 1) for pair in pairs)}
        value = table
    try:
        if not isinstance(value, dict) or tomllib.loads(msgspec.toml.encode(value).decode()) != json.loads(
            json.dumps(value)
        ):
            raise TypeError
    except (TypeError, ValueError):
        raise ValueError("Use a table of numbers, text, true, false and lists of those.") from None
    return value


def _literal(typed: str) -> Any:
    """Text that is no number, switch, list or table stays text."""
    word = typed.strip()
    with suppress(ValueError):
        return json.loads(word.lower() if word in ("True", "False") else word)
    with suppress(ValueError):
        return tomllib.loads(f"value = {word}")["value"]
    return typed


def _find_lora(typed: str, folder: Path) -> str:
    """What is no file here, and has the form of a hub's name, is left for the hub."""
    lora = read_lora(typed)
    names_a_file = lora.source.endswith((".safetensors", ".pt", ".bin", ".ckpt"))
    is_a_path = lora.source.startswith(("/", "~", ".")) or lora.source.count("/") < 1 + names_a_file
    path = _find(lora.source, folder, lambda path: Path(os.path.normpath(path.absolute())))
    return str(lora._replace(source=str(path)) if is_a_path or path.exists() else lora)


def _locate(name: str, value: Any, folder: Path) -> Any:
    """Makes paths absolute, so that a run's settings mean the same from any folder."""
    if name in _PATH_SETTINGS and value:
        return str(_find(value, folder))
    if name == "prompts" and value:
        return value if value in shipped_prompts() else str(_find(value, folder))
    if name in LORA_SETTINGS:
        return tuple(_find_lora(typed, folder) for typed in value if typed.strip())
    if name == "model_id" and (_find(value, folder).exists() or value.startswith(("/", "~", "."))):
        return str(_find(value, folder))
    if name == "python" and value:
        return _find_python(value, folder)
    if name in CODE_SETTINGS and value and value not in SETTINGS[name].choices:
        source, _, function = value.rpartition(":")
        if not source or not function.isidentifier():
            raise ValueError("Use file.py:function or module:function.")
        return f"{_find(source, folder)}:{function}" if source.endswith(".py") else value
    return value


def _find_python(typed: str, folder: Path) -> str:
    """Links are not followed: that of a virtual environment leads out of it."""
    path = _find(typed, folder, Path.absolute)
    if path.is_dir():
        return str(path / "bin" / "python")
    return str(Path(found).absolute()) if "/" not in typed and (found := shutil.which(typed)) else str(path)


def _find(typed: str, folder: Path, complete: Callable[[Path], Path] = Path.resolve) -> Path:
    try:
        path = Path(typed).expanduser()
        return complete(folder / path if (folder / path).exists() else path)
    except (RuntimeError, OSError) as error:
        raise ValueError(f"It is not a usable path: {error}") from None
