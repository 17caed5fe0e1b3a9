"""The columns of diffusers' own benchmarks, from forward-scope runs."""

from runner.results.analysis.comparison import Comparison, Row
from runner.results.reports.exports.records import write_csv
from vidbench.errors import Refusal
from vidbench.settings.declaring import MEASUREMENT
from vidbench.settings.merging import DEPENDENT_SETTINGS
from vidbench.settings.schema import SETTINGS

_COLUMNS = (
    *("scenario", "model_cls", "num_params_B", "flops_G"),
    *("time_plain_s", "mem_plain_GB", "time_compile_s", "mem_compile_GB", "fullgraph", "mode"),
)
_NOT_OF_THE_SCENARIO = (
    "compile_mode",
    *(name for one in DEPENDENT_SETTINGS if one.setting == "compile_mode" for name in one.dependents),
    "num_inference_steps",
    "seed",
    "gpus",
    "wait_idle",
    "device",
    "cache_dir",
)


def to_diffusers_csv(comparison: Comparison) -> str:
    """Runs that differ only in compilation share a line. Each further way of compiling gets a line of its own."""
    scenarios: dict[str, list[Row]] = {}
    for row in comparison.rows:
        if row.run.asked.scope != "forward":
            raise Refusal(f"diffusers-csv is of the transformer alone, and {row.name} is not. Use --scope forward.")
        scenarios.setdefault(_scenario_key(row), []).append(row)
    lines = []
    for rows in scenarios.values():
        plain: list[Row | None] = [row for row in rows if row.run.facts.compile_mode == "none"]
        compiled: list[Row | None] = [row for row in rows if row not in plain]
        lines += [_line(plain[0] if plain else None, row) for row in compiled or [None]]
        lines += [_line(row, None) for row in plain[1:]]
    return write_csv(_COLUMNS, lines)


def _scenario_key(row: Row) -> str:
    kept = [name for name, one in SETTINGS.items() if one.group != MEASUREMENT and name not in _NOT_OF_THE_SCENARIO]
    return repr([row.run.hardware, *(getattr(row.run.asked, name) for name in kept)])


def _line(plain: Row | None, compiled: Row | None) -> list[object]:
    row = plain or compiled
    assert row is not None
    facts = row.run.facts
    counts = [None if one is None else _rounded(one / 1e9, 2) for one in (facts.parameters, facts.flops_per_step)]
    how = [compiled.run.asked.compile_fullgraph, compiled.run.facts.compile_mode] if compiled else [None] * 2
    scenario = f"{row.name} ({', '.join(row.run.labels)})" if row.run.labels else row.name
    return [scenario, facts.model_class or None, *counts, *_half(plain), *_half(compiled), *how]


def _half(row: Row | None) -> list[float | None]:
    """Empty for a run that failed: this format has no place to say so. diffusers' GB are 2**30 bytes."""
    if row is None or row.run.status != "ok":
        return [None, None]
    seconds, size = row.entry.mean(lambda run: run.denoise_s), row.entry.mean(lambda run: run.peak_memory_bytes)
    steps = row.run.facts.steps
    return [seconds and _rounded(seconds / steps, 3), size and _rounded(size / 2**30, 2)]


def _rounded(value: float, places: int) -> float:
    """As diffusers rounds, but to no fewer than three significant digits."""
    return round(value, places) if value >= 10 ** (2 - places) else float(f"{value:.3g}")
