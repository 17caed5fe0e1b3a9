"""Watches a run that spans several nodes. Node 0 records every rank's events, and decides how the run ends."""

import time
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from runner import events
from runner.events import Event, Status
from runner.faults import Fault, fault_in
from runner.preflight.plan import Plan
from runner.supervisor.monitor import Launch, Monitor, Recorder
from runner.supervisor.node_link import NodeLink
from vidbench.settings.schema import CODE_SETTINGS, FILE_SETTINGS

# Each node sends a reading of its host every second. Less silence is enough once a rank has lost a peer.
_NODE_SILENCE_S, _SILENCE_AFTER_A_LOSS_S = 10, 4
_ANSWER_S = 3
_LOCAL_SETTINGS = ("gpus", "wait_idle", "cache_dir", "output_file", "env", "python", "timeout")
# Each node has its own copy of these files, perhaps in another place.
_PATH_SETTINGS = ("model_id", *FILE_SETTINGS, *CODE_SETTINGS)


class _NodeMonitor(Monitor, ABC):
    first_cause_s = _SILENCE_AFTER_A_LOSS_S + 1

    def __init__(self, launch: Launch, recorder: Recorder, link: NodeLink) -> None:
        super().__init__(launch, recorder)
        self.link = link
        self._lost: set[int] = set()

    def poll(self) -> None:
        super().poll()
        for event in self.link.receive():
            if not isinstance(event, events.HostSample):
                self.take_remote(event)
        limit_s = _SILENCE_AFTER_A_LOSS_S if self.state.first_failure else _NODE_SILENCE_S
        for node, heard_at in self.link.heard_at.items():
            if time.monotonic() - heard_at > limit_s and node not in self._lost and not self.state.knows_first_cause:
                self._lost.add(node)
                rank = self.plan.ranks_of(node)[0]
                message = f"Node {node} has stopped answering: it died, or the network is cut."
                phase = self.state.ranks.get(rank, self.state.lead).phase
                self.recorder.record(events.Failed(rank, phase, message, kind=Fault.OTHER_NODE))

    @abstractmethod
    def take_remote(self, event: Event) -> None:
        """Handles an event from another node."""

    def fail(self, message: str, kind: Fault = Fault.OTHER_NODE) -> None:
        self.report(events.Failed(None, self.state.lead.phase, message, kind=kind))


class FirstNodeMonitor(_NodeMonitor):
    def report(self, event: Event) -> None:
        super().report(event)
        if isinstance(event, events.HostSample | events.StacksWanted):
            self.link.send(event)

    def poll(self) -> None:
        super().poll()
        if not self.link.is_open and not self.state.first_failure and not self.recorder.cancelled():
            cause = self.launch.log.last_error
            self.fail(f"The link to the other nodes has ended. {cause}".strip(), fault_in(cause))

    def take_remote(self, event: Event) -> None:
        if not isinstance(event, events.GpuSample):
            self.last_word_at = time.monotonic()
        self.recorder.record(event)
        if isinstance(event, events.NodeJoined):
            ours, theirs = _shared_settings(self.plan), event.settings
            if differing := [
                f"{name} ({theirs.get(name)} against {ours[name]})" for name in ours if theirs.get(name) != ours[name]
            ]:
                message = f"Node {event.node} was started with other settings than node 0: {', '.join(differing)}."
                self.fail(message, Fault.NODES_DIFFER)

    def report_hang(self, limit_s: float) -> None:
        if absent := [str(node) for node in range(1, self.plan.nodes.count) if node not in self.link.heard_at]:
            self.fail(f"Node {', '.join(absent)} did not come to {self.plan.nodes.endpoint} within {limit_s:g} s.")
        else:
            super().report_hang(limit_s)

    def gather_stacks(self) -> None:
        super().gather_stacks()
        running = {number for number, rank in self.state.ranks.items() if not rank.finished}
        self.poll_until(lambda: running <= self.state.stacks.keys(), _ANSWER_S)

    def conclude(self, status: Status) -> None:
        if self.state.first_failure:
            self.link.send(self.state.first_failure)
        self.link.send(events.RunEnded(status))
        self.link.close()


class OtherNodeMonitor(_NodeMonitor):
    def __init__(self, launch: Launch, recorder: Recorder, link: NodeLink) -> None:
        super().__init__(launch, recorder, link)
        self._told: Status | None = None
        link.send(events.NodeJoined(self.plan.nodes.rank, _shared_settings(self.plan), self.state.environment))

    def report(self, event: Event) -> None:
        super().report(event)
        self.link.send(event)

    def take_remote(self, event: Event) -> None:
        if isinstance(event, events.RunEnded):
            self._told = event.status
        elif isinstance(event, events.StacksWanted):
            self.gather_stacks()
        else:
            self.recorder.record(event)

    def outcome(self) -> Status | None:
        if not self._told and not self.link.is_open and not self.state.knows_first_cause:
            self.fail("Node 0 is gone. If it has a result, that names the cause.")
        return self._told or super().outcome()

    def check_silence(self) -> None:
        """Once node 0 is there, it judges: these ranks are silent while it decodes."""
        if not self.link.heard_at:
            super().check_silence()

    def report_hang(self, limit_s: float) -> None:
        self.fail(f"Node 0 did not answer at {self.plan.nodes.endpoint} within {limit_s:g} s.")

    def conclude(self, status: Status) -> None:
        if not self._told:
            self.link.send(self.state.first_failure or events.Failed(None, self.state.lead.phase, "It was stopped."))
        # Until node 0's torchrun has gone, the next run of a suite would join that one.
        if self.link.heard_at:
            self.link.wait_for_closing(_ANSWER_S)
        self.link.close()


def _shared_settings(plan: Plan) -> dict[str, Any]:
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(plan.actual))
    names = {name: settings[name].rpartition("/")[2] for name in _PATH_SETTINGS}
    return {name: value for name, value in (settings | names).items() if name not in _LOCAL_SETTINGS} | {
        "nnodes": plan.nodes.count
    }
