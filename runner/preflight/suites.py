"""Suites: presets that run one after another, perhaps up a ladder of settings, and crossed with a matrix of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from runner.naming import run_name
from vidbench.errors import Refusal, nearest
from vidbench.home import SHIPPED_PRESETS, user_presets_folder
from vidbench.settings.declaring import as_text
from vidbench.settings.merging import merge
from vidbench.settings.presets import Preset, find_file, load_preset, pop_text, read_toml, toml_files
from vidbench.settings.values import Values, canonical, parse_values

MAX_RUNS = 1000
_KEYS = ("description", "presets", "baseline", "matrix", "ladder")


@dataclass(frozen=True)
class Member:
    """`variant` holds the rung and the values of the matrix that set this member apart."""

    preset: Preset
    overrides: Values
    variant: str = ""
    # A rung is filed under its suite, or the preset's name would later find it and take it for the baseline.
    filed_under: str = ""

    @property
    def preset_name(self) -> str:
        return self.filed_under or self.preset.name

    @property
    def name(self) -> str:
        return run_name(self.preset_name, self.variant)


@dataclass(frozen=True)
class Suite:
    """The first of `presets` is the baseline."""

    name: str
    description: str
    presets: tuple[Preset, ...]
    matrix: dict[str, list[Any]] = field(default_factory=dict)
    ladder: tuple[Values, ...] = ()

    def members(self, overrides: Values) -> list[Member]:
        """A setting in `overrides` replaces its row of the matrix."""
        axes = {name: values for name, values in self.matrix.items() if name not in overrides}
        members = []
        for values in product(*axes.values()):
            cell = dict(zip(axes, values, strict=True))
            variant = " ".join(f"{name}={as_text(value)}" for name, value in cell.items() if len(axes[name]) > 1)
            members += [
                Member(preset, settings, f"{rung} {variant}".strip(), self.name if rung else "")
                for preset in self.presets
                for rung, settings in self._rungs(cell | overrides)
            ]
        return members

    def _rungs(self, overrides: Values) -> list[tuple[str, Values]]:
        """Each rung's name, and its settings with those below it. One that `overrides` undo is left out."""
        rungs = [("", overrides)]
        for height, added in enumerate(self.ladder, 1):
            settings = merge([*self.ladder[:height], overrides])
            if settings != rungs[-1][1]:
                name, value = next(iter(added.items()))
                rungs.append((f"+{name}" if value is True else f"+{name}={as_text(value)}", settings))
        return rungs


def suite_files() -> dict[str, Path]:
    return toml_files(SHIPPED_PRESETS / "suites") | toml_files(user_presets_folder() / "suites")


def load_suite(name_or_file: str) -> Suite:
    path = find_file("suite", name_or_file, suite_files(), Path.cwd())
    raw = read_toml(path)
    description, baseline = pop_text(raw, "description", path), pop_text(raw, "baseline", path)
    table = {canonical(key): value for key, value in raw.items()}
    if len(table) < len(raw):
        raise Refusal(f"{path}: a key is there twice, in two spellings. Keep one.")
    if unknown := sorted(table.keys() - set(_KEYS)):
        hint = nearest(unknown[0], _KEYS, "Settings go under [matrix].")
        raise Refusal(f"{path}: a suite has no key {unknown[0]!r}. {hint}")
    names, matrix = table.get("presets"), table.get("matrix", {})
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise Refusal(f'{path}: presets must be a list of names, such as ["wan_stock", "wan_fast"].')
    if not isinstance(matrix, dict):
        raise Refusal(f"{path}: matrix must be a table of settings, each with a list of values.")
    ladder = table.get("ladder", [])
    if not isinstance(ladder, list) or not all(rung and isinstance(rung, dict) for rung in ladder):
        raise Refusal(f"{path}: ladder must be a list of tables of settings, such as [{{ fuse_qkv = true }}].")
    if ladder and len(names) + (baseline not in ("", *names)) > 1:
        raise Refusal(f"{path}: a ladder starts from one preset, which is its baseline. List only that one.")
    cells = math.prod(len(_as_list(values)) or 1 for values in matrix.values())
    check_run_count(len(names) * (1 + len(ladder)) * cells, str(path))
    rungs = tuple(parse_values(rung, f"{path}: ladder", path.parent) for rung in ladder)
    return Suite(path.stem, description, _load_presets(names, baseline, path), _parse_matrix(matrix, path), rungs)


def check_run_count(count: int, origin: str) -> None:
    if count > MAX_RUNS:
        raise Refusal(f"{origin} makes {count:,} runs, over the limit of {MAX_RUNS:,}. Split it.")


def _load_presets(names: Sequence[str], baseline: str, path: Path) -> tuple[Preset, ...]:
    try:
        presets = [load_preset(name, path) for name in names]
        first = load_preset(baseline, path) if baseline else presets[0]
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None
    if first in presets:
        presets.remove(first)
    return (first, *presets)


def _parse_matrix(matrix: dict[str, Any], path: Path) -> dict[str, list[Any]]:
    if empty := [key for key, values in matrix.items() if values == []]:
        raise Refusal(f"{path}: matrix: {empty[0]} has no values.")
    origin = f"{path}: matrix"
    names = parse_values({key: _as_list(values)[0] for key, values in matrix.items()}, origin, path.parent)
    return {
        name: [parse_values({name: value}, origin, path.parent)[name] for value in _as_list(values)]
        for name, values in zip(names, matrix.values(), strict=True)
    }


def _as_list(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]
