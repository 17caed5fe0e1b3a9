"""A run's notices, finished phases and compile events."""

from textual.widgets import RichLog

from runner import events
from runner.results.progress import describe_compile
from runner.results.state import RunState
from runner.results.terminal import plain
from runner.results.text import clock, number

_LINES_KEPT = 1000


class EventLog(RichLog):
    def __init__(self) -> None:
        super().__init__(max_lines=_LINES_KEPT, wrap=True, min_width=20)
        self._shown: object = None

    def show_run(self, state: RunState) -> None:
        request = (id(state), len(state.phases), len(state.compile_events), self.size.width)
        if request == self._shown or not self.size.width:
            return
        self._shown = request
        self.clear()
        for notice in state.queued.notices if state.queued else []:
            self.write(plain(notice, "dim"))
        phases = [ended for ended in state.phases if ended.rank == 0 and ended.phase not in ("encode", "save")]
        happenings: list[events.PhaseEnded | events.CompileEvent]
        happenings = [*phases, *state.compile_events]
        for event in sorted(happenings, key=lambda event: event.at)[-_LINES_KEPT:]:
            when = clock(event.at - (state.started_at or event.at))
            if isinstance(event, events.PhaseEnded):
                repeat = "" if event.repeat is None else f"repeat {event.repeat + 1}: "
                self.write(plain(f"{when}  {repeat}{event.phase} took {number(event.seconds)} s"))
            elif isinstance(event, events.Compiled):
                self.write(plain(f"{when}  {describe_compile(event)}"))
            else:
                self.write(plain(f"{when}  ! {describe_compile(event)}", "yellow"))
