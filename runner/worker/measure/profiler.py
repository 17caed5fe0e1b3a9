"""Traces the last steps of a repeat, and ranks their kernels."""

from pathlib import Path

from torch.profiler import profile, schedule

from runner import events
from runner.worker.measure.timeline import Timeline

_TRACED_STEPS = 3
_KERNELS_KEPT = 200
_MAX_NAME_CHARACTERS = 200


class StepProfiler:
    def __init__(self, timeline: Timeline, steps: int, folder: Path) -> None:
        self._timeline = timeline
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
        self._timeline.send(
            events.Profiled(
                rank=self._timeline.rank,
                trace=self._trace.name,
                steps=self._traced,
                total_ms=sum(kernel.total_ms for kernel in kernels),
                kernels=kernels[:_KERNELS_KEPT],
            )
        )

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
