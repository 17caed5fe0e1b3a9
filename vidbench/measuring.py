"""`vidbench.measure`. It runs in other people's environments, so it needs no library that they might lack."""

import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from vidbench.pipelines.noise import noise_fingerprint, noise_sample
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.pipelines.patching import patched
from vidbench.pipelines.schedulers import intercepting_updates

# Names the folder in which the run reads these two files.
FOLDER_VARIABLE = "VIDBENCH_MEASURE"
REPORT_FILE, RAW_FRAMES_FILE = "measure.jsonl", "measure.npy"


class Run:
    """Outside a run, and on every rank but the first, this is all there is."""

    def step(self) -> None:
        """Call it as each step ends."""


class _HostMark:
    """Answers as a CUDA event does."""

    def __init__(self) -> None:
        self._at = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, later: "_HostMark") -> float:
        return 1000 * (later._at - self._at)


class _TimedRun(Run):
    """It waits for the device only as it begins and ends."""

    def __init__(self, folder: Path) -> None:
        torch = sys.modules.get("torch")
        self._folder, self._cuda = folder, torch.cuda if torch and torch.cuda.is_initialized() else None
        self._unreported: deque[tuple[Any, Any]] = deque()
        self._video: Any = None
        self._noise: Any = None
        self._denoising: Any = None
        self._last_step: Any = None
        self._ended: Any = None
        if self._cuda:
            self._cuda.synchronize()
            self._cuda.reset_peak_memory_stats()
        self._report(phase="encode")
        self._began = self._mark()

    def _mark(self) -> Any:
        if not self._cuda:
            return _HostMark()
        (event := self._cuda.Event(enable_timing=True)).record()
        return event

    def _report(self, **message: Any) -> None:
        with (self._folder / REPORT_FILE).open("a") as file:
            file.write(json.dumps(message | {"at": time.time()}) + "\n")

    def _report_finished_steps(self) -> None:
        while self._unreported and self._unreported[0][1].query():
            start, end = self._unreported.popleft()
            self._report(step_ms=start.elapsed_time(end))

    def begin_denoising(self, *_: Any) -> None:
        if self._denoising is None:
            self._denoising = self._mark()
            self._report(phase="denoise")

    def step(self) -> None:
        self.begin_denoising()
        start, self._last_step = self._last_step or self._denoising, self._mark()
        self._unreported.append((start, self._last_step))
        self._report_finished_steps()

    @contextmanager
    def following(self, pipeline: Pipeline) -> Iterator[None]:
        def update(scheduler: Any, step: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            if self._last_step is None:
                self._noise = noise_sample(args, kwargs)
            output = step(*args, **kwargs)
            if scheduler is pipeline.scheduler:
                self.step()
            return output

        def postprocess(video: Any, *args: Any, **kwargs: Any) -> Any:
            """vidbench's own runs end with the frames on the device too."""
            self._video, self._ended = video, self._mark()
            return convert(video, *args, **kwargs)

        with ExitStack() as stack:
            stack.enter_context(intercepting_updates(pipeline, update))
            for transformer in transformers_of(pipeline):
                stack.enter_context(transformer.register_forward_pre_hook(self.begin_denoising))
            if hasattr(processor := getattr(pipeline, "video_processor", None), "postprocess_video"):
                convert = pipeline.video_processor.postprocess_video
                stack.enter_context(patched(processor, "postprocess_video", postprocess))
            yield

    def finish(self, has_pipeline: bool) -> None:
        ended = self._ended or self._mark()
        if self._cuda:
            self._cuda.synchronize()
        self._report_finished_steps()
        spans = {"pass": (self._began, ended)}
        if self._last_step:
            spans["denoise"] = self._denoising, self._last_step
        if self._last_step and has_pipeline:
            spans |= {"encode": (self._began, self._denoising), "decode": (self._last_step, ended)}
        self._report(
            seconds={name: start.elapsed_time(end) / 1000 for name, (start, end) in spans.items()},
            peak_bytes=[self._cuda.max_memory_allocated(), self._cuda.max_memory_reserved()] if self._cuda else None,
            noise=noise_fingerprint(self._noise),
            decoded=self._video is not None if has_pipeline and self._last_step else None,
        )
        if self._video is not None:
            import numpy as np

            levels = ((self._video[0] * 0.5 + 0.5).clamp(0, 1).float() * 255).round().byte()
            np.save(self._folder / RAW_FRAMES_FILE, levels.permute(1, 2, 3, 0).cpu().numpy())


@contextmanager
def measure(pipe: Pipeline | None = None) -> Iterator[Run]:
    """Times one pass of a program that the `command` setting has started. Outside such a run it does nothing.

        with vidbench.measure(pipe):
            video = pipe(prompt).frames[0]

    For a loop of your own, leave `pipe` out, and call `step()` of what this gives as each step ends.
    """
    if FOLDER_VARIABLE not in os.environ or os.environ.get("RANK", "0") != "0":
        yield Run()
        return
    run = _TimedRun(Path(os.environ[FOLDER_VARIABLE]))
    if pipe is None:
        run.begin_denoising()
        yield run
    else:
        with run.following(pipe):
            yield run
    run.finish(has_pipeline=pipe is not None)
