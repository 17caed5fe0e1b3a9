"""Traces the last steps of a repeat and its decode, splits them into their parts, and ranks the steps' kernels."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from torch.profiler import profile, schedule

from runner import events
from runner.worker.measure.marking import around, leave_mark, stages_of
from runner.worker.measure.part_flops import flops_of_a_decode
from runner.worker.measure.timeline import Timeline
from runner.worker.measure.trace import OUTSIDE, ms_by_part
from vidbench.pipelines.patching import patched

_TRACED_STEPS = 3
_KERNELS_KEPT = 200
_MAX_NAME_CHARACTERS = 200


class StepProfiler:
    """`flops` are those of a step's parts. None if the parts are not marked."""

    def __init__(
        self, timeline: Timeline, steps: int, folder: Path, flops: dict[str, int] | None = None, vae: Any = None
    ) -> None:
        self._timeline, self._flops, self._vae = timeline, flops, vae
        self._decoding, self._decode_arguments = ExitStack(), list[tuple[Any, Any]]()
        self._trace = folder / f"trace-rank{timeline.rank}.json.gz"
        self._traced = min(steps, _TRACED_STEPS)
        self._untraced = steps - self._traced
        self._profile = profile(schedule=schedule(wait=0, warmup=self._untraced, active=self._traced + 1, repeat=1))

    def start(self) -> None:
        self._profile.start()

    def end_step(self) -> None:
        if self._profile.step_num + 1 == self._untraced:
            self._timeline.device.synchronize()  # Or kernels still queued from earlier steps would be counted.
        self._profile.step()

    def finish(self) -> None:
        """Slow, so it belongs between two phases."""
        self._profile.stop()
        self._profile.export_chrome_trace(str(self._trace))
        kernels = sorted(self._kernel_times(), key=lambda kernel: kernel.total_ms, reverse=True)
        self._found = events.Profiled(
            rank=self._timeline.rank,
            trace=self._trace.name,
            steps=self._traced,
            total_ms=sum(kernel.total_ms for kernel in kernels),
            kernels=kernels[:_KERNELS_KEPT],
            parts=[] if self._flops is None else self._parts(self._trace, self._traced, self._flops),
        )
        self._timeline.send(self._found)

    def start_decode(self) -> None:
        if not (stages := stages_of(getattr(self._vae, "decoder", None))):
            return
        decode = self._vae.decode

        def decode_noted(*args: Any, **kwargs: Any) -> Any:
            self._decode_arguments.append((args, kwargs))
            return decode(*args, **kwargs)

        self._decoding.enter_context(patched(self._vae, "decode", decode_noted))
        self._decoding.enter_context(around(stages, leave_mark, lambda _: leave_mark(OUTSIDE)))
        self._profile = self._decoding.enter_context(profile())

    def finish_decode(self) -> None:
        self._decoding.close()
        if self._decode_arguments:
            self._profile.export_chrome_trace(str(trace := self._trace.with_name(f"decode-{self._trace.name}")))
            is_whole = len(self._decode_arguments) == 1 and not self._timeline.rank
            parts = self._parts(trace, 1, flops_of_a_decode(self._vae, self._decode_arguments[0]) if is_whole else {})
            dtype = str(next(self._vae.decoder.parameters()).dtype).removeprefix("torch.")
            self._timeline.send(replace(self._found, decode_parts=parts, decoder_dtype=dtype, at=time.time()))

    def _parts(self, trace: Path, count: int, flops: dict[str, int]) -> list[events.Part]:
        """Attention first and idle time last."""
        found = ms_by_part(trace, self._timeline.device.is_accelerator)
        last = events.STEP_PARTS[-3:]
        names = [name for name in dict.fromkeys([*events.STEP_PARTS, *found]) if name not in last] + list(last)
        return [events.Part(name, found[name] / count, flops.get(name) or None) for name in names if found.get(name)]

    def _kernel_times(self) -> list[events.KernelTime]:
        """On an accelerator, operators and annotations repeat the time of the kernels inside them."""
        on_device = self._timeline.device.is_accelerator
        return [
            events.KernelTime(
                row.key[:_MAX_NAME_CHARACTERS],
                row.count,
                (row.self_device_time_total if on_device else row.self_cpu_time_total) / 1000,
            )
            for row in self._profile.key_averages()
            if (row.device_type.name != "CPU") == on_device
            and not row.is_user_annotation
            and not row.key.startswith("ProfilerStep")
        ]
