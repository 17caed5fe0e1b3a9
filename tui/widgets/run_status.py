"""The head of the live screen: phase, progress and the figures so far."""

import time

from rich.text import Text

from runner import events
from runner.results.progress import memory_now, progress
from runner.results.result import Cause
from runner.results.run_report import describe_failure
from runner.results.state import RunState
from runner.results.summarize import labels
from runner.results.terminal import plain
from runner.results.text import clock, number
from tui.follower import FollowedRun
from tui.widgets.gpu_panel import bar
from tui.widgets.text_panel import TextPanel, set_title


class RunStatus(TextPanel):
    def show_run(self, run: FollowedRun) -> None:
        state, now = run.state, progress(run.state)
        set_title(self, " · ".join([run.preset, *labels(state.effective), run.folder.name]))
        until = state.last_event_at if state.finished else time.time()
        elapsed = until - state.started_at if until and state.started_at else None
        times = f"{clock(elapsed)} elapsed" + (f", {clock(now.seconds_left)} left" if now.seconds_left else "")
        count = f" {now.steps_done}/{now.steps_total}"
        lines = [
            Text.assemble(plain(now.activity, "bold"), "   ", (times if elapsed else "", "dim")),
            Text(bar(now.steps_done / max(now.steps_total, 1), max(self.size.width - len(count), 1)) + count),
            _figures(state),
        ]
        if failure := state.first_failure:
            cause = describe_failure(Cause(failure.rank, failure.phase, failure.message))
            lines.append(plain(f"✗ {' '.join(cause.split())[:300]}", "bold red"))
        self.show(Text("\n").join(lines))


def _figures(state: RunState) -> Text:
    recompiles = sum(isinstance(event, events.Recompiled) for event in state.compile_events)
    return Text.assemble(
        f"{number(state.median_step_ms())} ms a step   peak {memory_now(state) or '–'}   ",
        (f"recompiles {recompiles}{' (!)' * bool(recompiles)}", "bold yellow" if recompiles else ""),
    )
