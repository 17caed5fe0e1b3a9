"""The commands that a report offers: to make its runs again on any machine, and to measure what is unknown."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from runner.results.analysis.comparison import Comparison, Row
from runner.results.store.result import Result
from vidbench.errors import Refusal
from vidbench.home import SHIPPED_PRESETS
from vidbench.settings.merging import merge
from vidbench.settings.presets import DEFAULT_PRESET, load_preset, toml_files
from vidbench.settings.schema import CODE_SETTINGS, DEFAULTS, FILE_SETTINGS, LORA_SETTINGS, SETTINGS
from vidbench.settings.values import Values, as_flags, canonical

_PRINT_ID = 'import json; print(json.loads(input())["id"])'
_PROGRAM = ["python", "-m", "runner"]
_OF_THIS_MACHINE = ("gpus", "cache_dir", "output_file", "wait_idle")
_REQUESTS = ("prompt", "prompts", "negative_prompt", "seed", "seeds")
_FOR_REAL_VIDEOS = {"weights": "pretrained", "size": "full", "scope": "pipeline", "placement": "devices", "check": True}


def reproducing_commands(comparison: Comparison) -> list[str]:
    """Runs that were interleaved, and that share their flags, are started again with one command."""
    starts = [_start_of(row.run) for row in comparison.rows if row.run.kind.follows_from_settings]
    others = [row.run.command for row in comparison.rows if not row.run.kind.follows_from_settings]
    if (rounds := max(len(entry.runs) for entry in comparison.entries)) == 1:
        return list(dict.fromkeys(_command([preset], flags) for preset, flags in starts)) + others
    return [f"{command} --rounds {rounds}" for command in (_together(starts) if starts else []) + others]


def files_needed(comparison: Comparison) -> list[str]:
    """Those that the commands name, and that do not come with vidbench."""
    named = []
    for settings in (row.run.asked for row in comparison.rows):
        values = [getattr(settings, name) for name in ("model_id", "prompts", "python", *FILE_SETTINGS, *CODE_SETTINGS)]
        named += [*values, *(lora for name in LORA_SETTINGS for lora in getattr(settings, name))]
    return list(dict.fromkeys(Path(one.partition(":")[0]).name for one in named if one.startswith(("/", "~", "."))))


def measuring_commands(baseline: Row, rows: Sequence[Row]) -> list[str]:
    """Each makes real videos of the baseline's prompts and seeds."""
    starts = [_start_for_real_videos(row.run, baseline.run) for row in (baseline, *rows)]
    commands, presets = _together(starts), [Path(preset).stem for preset, _ in starts]
    if len(commands) == 1:
        return commands
    if len(set(presets)) == len(presets):  # Under a limit, a name means its newest run.
        return [*commands, shlex.join([*_PROGRAM, "compare", *presets, "--min-psnr", "30"])]
    ids = [f"$({command} --json | python -c {shlex.quote(_PRINT_ID)})" for command in commands]
    return [" \\\n    ".join([shlex.join([*_PROGRAM, "compare"]), *ids])]


def _start_for_real_videos(run: Result, baseline: Result) -> tuple[str, list[str]]:
    preset, flags = run.preset_reference, shlex.split(run.overrides)
    try:
        stated = DEFAULTS | merge(load_preset(preset).layers)
    except Refusal:
        (preset, flags), stated = _start_of(run), DEFAULTS
    wrong = {name: value for name, value in _FOR_REAL_VIDEOS.items() if getattr(run.asked, name) != value}
    changes = {name: value for name, value in wrong.items() if stated.get(name, value) != value}
    flags = _without(flags, [*wrong, "random_encoders", "link_bandwidth"])
    if set(run.requests) != set(baseline.requests):
        asked, flags = baseline.asked, _without(flags, _REQUESTS)
        own = ("prompts" if asked.prompts else "prompt", "negative_prompt", "seeds" if asked.seeds else "seed")
        changes |= {name: getattr(asked, name) for name in own}
    return preset, flags + as_flags(changes)


def _start_of(run: Result) -> tuple[str, list[str]]:
    """A shipped preset and flags. Any other preset is spelt out, since its file is on one machine."""
    reference = run.preset_reference
    if canonical(reference) in toml_files(SHIPPED_PRESETS):
        return reference, _without(shlex.split(run.overrides), _OF_THIS_MACHINE)
    values: Values = {name: getattr(run.asked, name) for name in SETTINGS if name not in _OF_THIS_MACHINE}
    values = {
        name: one for name, one in values.items() if one != DEFAULTS.get(name) or name in ("model_id", *_REQUESTS)
    }
    for several, one in (("prompts", "prompt"), ("seeds", "seed")):
        del values[one if values[several] else several]
    return DEFAULT_PRESET, as_flags(values)


def flags_with_values(flags: list[str]) -> list[list[str]]:
    """Each is `--name value` or `--name=value`."""
    words = iter(flags)
    return [[flag] if "=" in flag else [flag, next(words, "")] for flag in words]


def _without(flags: list[str], names: Sequence[str]) -> list[str]:
    kept = (one for one in flags_with_values(flags) if one[0].partition("=")[0].removeprefix("--") not in names)
    return [word for flag in kept for word in flag]


def _together(starts: list[tuple[str, list[str]]]) -> list[str]:
    if all(flags == starts[0][1] for _, flags in starts):
        return [_command(list(dict.fromkeys(preset for preset, _ in starts)), starts[0][1])]
    return list(dict.fromkeys(_command([preset], flags) for preset, flags in starts))


def _command(presets: list[str], flags: list[str]) -> str:
    return shlex.join([*_PROGRAM, *(word for preset in presets for word in ("--preset", preset)), *flags])
