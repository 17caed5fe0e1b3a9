"""Which settings and parts of the environment set runs apart."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from runner.results.store.result import Result
from runner.results.text import value_text
from vidbench.settings.merging import UNUSED_BY_A_COMMAND
from vidbench.settings.schema import DEFAULTS

_UNKNOWN_OF_A_COMMAND = (*UNUSED_BY_A_COMMAND, "check", "warmup_steps")


def differing_facts(runs: list[Result], places: Sequence[int] = ()) -> list[list[str]]:
    """Each row is a name and its value in each run. What is not known of a command makes no difference.

    `places` picks some of the runs, and the rows in which one of those differs from the first.
    """
    places = places or range(len(runs))
    facts, rows = [dict(_facts(run)) for run in runs], []
    for name in dict.fromkeys(name for of_run in facts for name in of_run):
        values = [value_text(of_run.get(name)) for of_run in facts]
        is_known = [name in of_run or run.kind.has_ranks for run, of_run in zip(runs, facts, strict=True)]
        stands_out = any(is_known[at] and values[at] != values[places[0]] for at in places)
        if stands_out and len(set(compress(values, is_known))) > 1:
            rows.append([name, *(values[at] for at in places)])
    return rows


def _facts(result: Result) -> Iterator[tuple[str, Any]]:
    substituted = {change.setting: change.used for change in result.facts.substituted}
    # A setting that is newer than the run was off for it.
    for name, asked in (DEFAULTS | result.settings).items():
        if not result.kind.has_ranks and name in _UNKNOWN_OF_A_COMMAND:
            continue
        # The row "python" is the version's.
        shown = "interpreter" if name == "python" else name
        asked = list(asked) if isinstance(asked, tuple) else asked  # As it is stored.
        used = result.effective.get(name, substituted.get(name, asked))
        was_replaced = name not in ("device", "gpus", "compile_cache") and used != asked
        yield shown, f"{value_text(asked)} → {value_text(used)}" if was_replaced else asked
    for name in ("commit", "backend", "nccl_version", "nccl_transport"):
        if result.effective.get(name):
            yield name, result.effective[name]
    for name, value in result.environment.items():
        if name == "other_nodes":
            value = [node.get("host") for node in value]
        elif name == "sources":
            value = {f"{library} commit": _commit_text(state) for library, state in value.items()}
        elif name == "files":
            value = {f"{setting} SHA-256": digest[:12] for setting, digest in value.items()}
        yield from value.items() if isinstance(value, dict) else [(name, value)]


def _commit_text(state: dict[str, Any]) -> str:
    dirty = f", dirty ({state['diff_sha256'][:6]})" if state["diff_sha256"] else ""
    return f"{state['commit'][:12]}{dirty}"
