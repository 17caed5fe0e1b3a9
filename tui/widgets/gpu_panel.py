"""A row for each GPU of a run."""

from rich.text import Text

from runner.events import GpuSample
from runner.results.state import RunState
from runner.results.text import UNKNOWN
from tui.widgets.text_panel import TextPanel

_LEVELS = "▁▂▃▄▅▆▇█"
_SAMPLES_A_CELL = 8
_WIDTH_WITHOUT_HISTORY = 68


class GpuPanel(TextPanel):
    def show_run(self, state: RunState) -> None:
        history_cells = min(30, self.size.width - _WIDTH_WITHOUT_HISTORY - 8)
        rows = [_row(samples, history_cells) for _, samples in sorted(state.gpu_samples.items())]
        absent = "This run uses no GPU." if state.effective.get("device") == "cpu" else "No readings from NVML yet."
        self.show(Text("\n").join(rows) if rows else Text(absent, "dim"))


def bar(share: float, width: int) -> str:
    filled = round(min(max(share, 0), 1) * width)
    return "━" * filled + "┄" * (width - filled)


def _row(samples: list[GpuSample], history_cells: int) -> Text:
    now = samples[-1]
    used, total = now.memory_used_bytes, now.memory_total_bytes
    memory = f"{bar(used / total, 6)} {used / 2**30:3.0f}/{total / 2**30:.0f} GiB" if used and total else UNKNOWN
    reasons = now.throttle_reasons or []
    # A busy card is always at its power cap, so that alone is no alarm.
    alarming = [reason for reason in reasons if reason != "power cap"]
    cells = [
        f"{now.gpu} {_reading(now.utilization_percent, 3)}%",
        _history(samples, history_cells) if history_cells > 0 else "",
        memory,
        f"{_reading(now.power_w, 3)}/{_reading(now.power_limit_w, 3)} W",
        f"{_reading(now.temperature_c, 2)} °C",
        f"{_reading(now.sm_clock_mhz, 4)} MHz",
    ]
    throttling = Text(f"! {', '.join(alarming)}", "bold red") if alarming else Text(", ".join(reasons), "dim")
    return Text.assemble("  ".join(filter(None, cells)), "  ", throttling)


def _reading(value: float | None, width: int) -> str:
    return (UNKNOWN if value is None else f"{value:.0f}").rjust(width)


def _history(samples: list[GpuSample], cells: int) -> str:
    loads = [sample.utilization_percent for sample in samples[-cells * _SAMPLES_A_CELL :: _SAMPLES_A_CELL]]
    return "".join(" " if load is None else _LEVELS[min(load, 99) * len(_LEVELS) // 100] for load in loads).rjust(cells)
