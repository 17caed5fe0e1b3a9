"""Each figure that is shown, declared once with its label and unit."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.results.result import Result
from runner.results.text import number


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    unit: str
    value: Callable[[Result], float | None]
    headline: bool = False

    @property
    def heading(self) -> str:
        return f"{self.label}, {self.unit}" if self.unit else self.label

    def text(self, result: Result) -> str:
        return number(self.value(result))


def _gib(size_bytes: int | None) -> float | None:
    return None if size_bytes is None else size_bytes / 2**30


FIGURES = (
    Figure("total_s", "Total", "s", lambda run: run.total_s, headline=True),
    Figure("encode_s", "Encode", "s", lambda run: run.encode_s),
    Figure("denoise_s", "Denoise", "s", lambda run: run.denoise_s, headline=True),
    Figure("decode_s", "Decode", "s", lambda run: run.decode_s),
    Figure("median_step_ms", "Median step", "ms", lambda run: run.median_step_ms, headline=True),
    Figure("peak_memory_gib", "Peak memory", "GiB", lambda run: _gib(run.peak_memory_bytes), headline=True),
    Figure("peak_denoise_memory_gib", "Peak in denoise", "GiB", lambda run: _gib(run.peak_denoise_memory_bytes)),
    Figure("peak_reserved_gib", "Peak reserved", "GiB", lambda run: _gib(run.peak_reserved_bytes)),
    Figure("peak_host_gib", "Host memory", "GiB", lambda run: _gib(run.peak_host_bytes)),
    Figure("load_s", "Load", "s", lambda run: run.load_s),
    Figure("warmup_s", "Warm-up", "s", lambda run: run.warmup_s),
    Figure("compile_s", "Compile", "s", lambda run: run.compile_s),
    Figure("recompiles", "Recompiles", "", lambda run: len(run.recompiles)),
)


def known_figures(results: list[Result]) -> list[Figure]:
    """Those that at least one of the runs has."""
    return [figure for figure in FIGURES if any(figure.value(result) is not None for result in results)]
