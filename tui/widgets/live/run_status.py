"""The head of the live screen: phase, progress, the figures so far, and a failure with what to try."""

from rich.text import Text

from runner import events
from runner.kinds import CALIBRATION, COMMAND
from runner.results.reports.progress import memory_now, progress, service_now
from runner.results.reports.remedies import remedy
from runner.results.reports.run_report import describe_failure
from runner.results.reports.terminal import plain
from runner.results.store.result import Cause, Result
from runner.results.store.state import RunState
from runner.results.store.summarize import labels
from runner.results.text import UNKNOWN, byte_size, clock, number
from tui.model.followed_run import FollowedRun, Replay
from tui.widgets.deck import TALL
from tui.widgets.live.rank_panel import stragglers
from tui.widgets.text_panel import TextPanel, bar, set_subtitle, set_title
from vidbench.errors import shortened

# Each stage of the trail, and the phases that belong to it.
_STAGES = {
    "download": ("download",),
    "load": ("start", "load", "reference", "options"),
    "warm-up": ("warmup",),
    "encode": ("encode",),
    "denoise": ("denoise",),
    "decode": ("decode", "save"),
    "check": ("check",),
    "diagnose": ("diagnose",),
    "calibrate": ("calibrate",),
}
_LEFT_OUT = {
    "pipeline": ("diagnose",),
    "denoise": ("decode", "diagnose"),
    "forward": ("encode", "decode", "diagnose"),
    "attention": ("warm-up", "encode", "denoise", "decode", "check"),
}
# So that a stage's time is the one in the result.
_NOT_COUNTED = ("reference", "save")
_SPINNER = "◐◓◑◒"
_SILENCE_S = 5
_NOTABLE_BYTES_PER_S = 100_000
_MESSAGE_CHARACTERS = 220
_VERDICT_STYLES = {"passed": "green", "lossy": "yellow", "failed": "bold red", "unchecked": "dim"}


class RunStatus(TextPanel):
    def show_run(self, run: FollowedRun, baseline: Result | None) -> None:
        state = run.state
        set_title(self, " · ".join([run.name, *labels(state.facts), run.folder.name]))
        set_subtitle(self, _replay_note(run))
        lines = [_trail(state)] if self.app.size.height >= TALL else []
        lines += [_activity(run), self._progress(run), _figures(state, baseline)]
        for line in lines:
            line.truncate(self.size.width, overflow="ellipsis")
        if failure := state.first_failure:
            cause = Cause(failure.rank, failure.phase, failure.message, failure.kind)
            message = shortened(describe_failure(cause), _MESSAGE_CHARACTERS)
            lines[-3:-1] = [plain(f"✗ {message}", "bold red"), plain(f"→ {remedy(cause)}", "bold")]
        self.show(Text("\n").join(lines))

    def _progress(self, run: FollowedRun) -> Text:
        now, started_at = progress(run.state), run.state.started_at
        parts = [f"{now.steps_done}/{now.steps_total}"] if now.steps_total else []
        parts += [f"{clock(run.now - started_at)} elapsed"] if started_at else []
        if now.seconds_left:
            parts.append(f"{clock(now.seconds_left)} left")
        tail = "  " + "  ".join(parts)
        share = now.share_done or (run.state.finished and not now.steps_total)
        return Text.assemble((bar(share, max(self.size.width - len(tail), 1)), "cyan"), tail)


def _replay_note(run: FollowedRun) -> str:
    if not isinstance(run, Replay):
        return ""
    return f"replay, {'paused' if run.paused else f'{run.speed}× speed'}, at {run.share_played:.0%}"


def _trail(state: RunState) -> Text:
    if state.kind is COMMAND:
        return plain(state.asked.command.partition("\n")[0], "dim")
    if load := state.facts.load:
        return plain(f"{load.text}, to {load.url}", "dim")
    stages = []
    left_out = (*_LEFT_OUT[state.asked.scope], "calibrate")
    if state.kind is CALIBRATION:
        left_out = (*_LEFT_OUT["attention"], "diagnose")
    if not state.asked.check:
        left_out += ("check",)
    if not state.downloads:
        left_out += ("download",)
    for name, phases in _STAGES.items():
        if name in left_out:
            continue
        ended = [one for one in state.phases if one.rank == 0 and one.phase in phases and one.phase not in _NOT_COUNTED]
        seconds = sum(one.seconds for one in ended if one.repeat == ended[-1].repeat)
        if state.lead.phase in phases and state.status not in ("queued", "ok"):
            stages.append(Text(f"[{name.upper()}]", "bold cyan"))
        else:
            stages.append(Text(f"{name} {number(seconds)} s") if ended else Text(name, "dim"))
    return Text(" › ").join(stages)


def _activity(run: FollowedRun) -> Text:
    """The clock, the load and the traffic are the signs of life in a long download or compile."""
    state, activity = run.state, progress(run.state).activity
    if state.finished:
        return Text(f"{'✓' if state.status == 'ok' else '✗'} {activity}", "bold")
    line = plain(f"{_SPINNER[int(run.now) % len(_SPINNER)]} {activity}", "bold")
    if state.status == "queued":
        return line
    signs = [f"for {clock(run.now - (state.lead.phase_started_at or state.started_at or run.now))}"]
    if (silence := run.now - (state.last_event_at or run.now)) > _SILENCE_S:
        signs.append(f"no event for {clock(silence)}")
    elif state.host_samples and state.lead.repeat is None:
        host = state.host_samples[-1]
        signs.append(f"CPU {host.cpu_percent:.0f}%")
        if host.received_bytes_per_s > _NOTABLE_BYTES_PER_S:
            signs.append(f"receiving {byte_size(host.received_bytes_per_s)}/s")
    return Text.assemble(line, "  ", (", ".join(signs), "dim"))


def _figures(state: RunState, baseline: Result | None) -> Text:
    if state.facts.load:
        return Text(service_now(state))
    recompiles = [event for event in state.compile_events if isinstance(event, events.Recompiled)]
    is_alarming = any(event.repeat is not None for event in recompiles)
    is_projected = state.facts.placement == "projected"
    parts = [Text(f"{number(state.usual_step_ms())} ms a step{', computing alone' if is_projected else ''}")]
    parts += [plain(f"({baseline.name} {number(baseline.usual_step_ms)})")] if baseline else []
    parts += [Text(memory_now(state) or f"{UNKNOWN} GiB")]
    if recompiles or state.facts.compile_mode != "none":
        parts += [
            Text(f"recompiles {len(recompiles)}{' (!)' if is_alarming else ''}", "bold yellow" if is_alarming else "")
        ]
    if leads := stragglers(state):
        parts += [Text(f"rank {max(leads, key=leads.__getitem__)} {max(leads.values()):+.0%} (!)", "bold yellow")]
    if state.check:
        parts += [Text(f"check {state.check.verdict}", _VERDICT_STYLES[state.check.verdict])]
    return Text("   ").join(parts)
