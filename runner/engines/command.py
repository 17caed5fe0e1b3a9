"""Stands in for the ranks while a user's command runs, and starts it until it has made enough passes."""

import json
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from runner import events
from runner.engines.program import Program
from runner.engines.readers import Timing, read_timings
from runner.engines.video import keep_video
from runner.events import Event, Phase
from runner.framing import LineStream
from runner.preflight.plan import Job, steps_per_repeat
from runner.worker.stand_in import stand_in
from vidbench.errors import Refusal
from vidbench.measuring import REPORT_FILE
from vidbench.traits import GENERIC

_POLL_S = 0.1
_COLD_FIRST_STEP = 1.5


class CommandRun:
    def __init__(self, job: Job, send: Callable[[Event], None]) -> None:
        self._job, self._plan, self._settings, self._send = job, job.plan, job.plan.actual, send
        self._repeat, self._step_ms, self._timed_by, self._has_warned = 0, list[float](), "", False

    def run(self) -> None:
        for index, gpu in zip(self._plan.gpu_indices, self._plan.gpus, strict=True):
            self._send(events.DeviceOpened(rank=0, gpu=index, uuid=gpu.uuid))
        while self._repeat < self._settings.repeats:
            (folder := Path(self._job.scratch, f"start-{self._repeat}")).mkdir()
            self._start_once(folder)
        keep_video(folder, Path(self._job.folder), self._settings, self._send)
        self._send(events.Checked("unchecked", "vidbench cannot look inside another program."))

    def _start_once(self, folder: Path) -> None:
        (folder / REPORT_FILE).touch()
        self._send(events.PhaseStarted(rank=0, phase="program", repeat=None))
        self._program, before, lines = Program(self._plan, folder), self._repeat, LineStream()
        with (folder / REPORT_FILE).open("rb") as report:
            is_running = True
            while is_running:
                is_running = self._program.runs_after(_POLL_S)
                if self._settings.command_timings == "none":
                    for line in lines.feed(report.read()):
                        self._take(json.loads(line))
        program = self._program
        program.finish()
        self._send(events.PhaseEnded(0, "program", None, program.seconds, self._memory(), at=program.ended_at))
        if (engine := self._settings.command_timings) != "none":
            for timing in read_timings(engine, folder, program.profile_lines):
                for ms in timing.step_ms:
                    self._end_step(ms)
                self._end_pass(timing, engine, program.ended_at)
        elif self._repeat == before:
            self._end_pass(Timing({"pass": program.seconds}), "clock", program.ended_at)

    def _take(self, message: dict[str, Any]) -> None:
        """From `vidbench.measure`."""
        if phase := message.get("phase"):
            self._step_ms = []
            self._send(events.PhaseStarted(rank=0, phase=phase, repeat=self._repeat))
        elif "step_ms" in message:
            self._end_step(message["step_ms"])
        elif message["decoded"] is False:
            raise Refusal("The measured call decoded no video, so its time is not that of a whole one.")
        else:
            self._send(events.Observed(facts={"noise": message["noise"]}))
            self._end_pass(Timing(message["seconds"]), "measure", message["at"], message["peak_bytes"])
            self._send(events.PhaseStarted(rank=0, phase="program", repeat=None))

    def _end_step(self, ms: float) -> None:
        self._send(events.StepEnded(0, self._repeat, len(self._step_ms), ms, self._memory()))
        self._step_ms.append(ms)

    def _end_pass(self, timing: Timing, timed_by: str, at: float, device_peaks: list[int] | None = None) -> None:
        """The peaks are those of the whole pass, so its phases have none."""
        if self._timed_by not in ("", timed_by):
            raise Refusal("The command used vidbench.measure in one start and not in another.")
        self._check_steps()
        self._send(events.Observed(facts={"timed_by": timed_by}))
        phases: tuple[Phase, ...] = ("encode", "denoise", "decode", "pass")
        for phase in filter(timing.seconds.__contains__, phases):
            memory = self._memory(device_peaks if phase == "pass" else None)
            self._send(events.PhaseEnded(0, phase, self._repeat, timing.seconds[phase], memory, at=at))
        self._repeat, self._step_ms, self._timed_by = self._repeat + 1, [], timed_by

    def _check_steps(self) -> None:
        made, asked = len(self._step_ms), steps_per_repeat(self._settings, self._plan.model)
        if made and made != asked:
            if self._plan.model.family != GENERIC:
                raise Refusal(f"The command made {made} steps, and the settings say {asked}. Make the two agree.")
            self._send(events.Observed(facts={"steps_per_repeat": made}))
        if made > 2 and self._step_ms[0] > _COLD_FIRST_STEP * max(median(self._step_ms), self._step_ms[-1]):
            if not self._has_warned:
                self._send(events.Warned("The command's first step is far slower than the others. Does it warm up?"))
            self._has_warned = True

    def _memory(self, device_peaks: list[int] | None = None) -> events.Memory:
        allocated, reserved = device_peaks or (None, None)
        return events.Memory(allocated, reserved, self._program.host_peak_bytes or None)


if __name__ == "__main__":
    stand_in(lambda job, send: CommandRun(job, send).run())
