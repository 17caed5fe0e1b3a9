"""Watches a user's command, whose processes do not speak to the supervisor themselves."""

import time
from contextlib import suppress

import psutil

from runner import events
from runner.faults import Fault
from runner.supervisor.monitor import Monitor


class CommandMonitor(Monitor):
    launcher = "vidbench's watcher of the command"

    def own_pids(self) -> list[int]:
        with suppress(psutil.Error):
            return [one.pid for one in psutil.Process(self.launch.torchrun.pid).children(recursive=True)]
        return []

    def check_silence(self) -> None:
        limit_s = self.plan.actual.timeout if self.state.ranks else events.LEAST_START_S
        silent_s = time.monotonic() - max(self.last_word_at, self.launch.log.written_at)
        if silent_s > limit_s and not self.state.first_failure:
            message = f"The command hung: it printed and measured nothing for {limit_s:g} s, which is its timeout."
            self.report(events.Failed(None, self.state.lead.phase, message, kind=Fault.HANG))
