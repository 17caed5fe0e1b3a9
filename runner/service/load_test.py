"""Stands in for the ranks in a load test: sends the requests when they are due, and then looks at the videos."""

import asyncio
import random
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from runner import events
from runner.events import Event, Memory
from runner.preflight.plan import Job
from runner.service.protocol import Failure, Finished, Server, connected
from runner.service.shape import fault_in_video
from runner.video_files import VIDEO_FILE
from runner.worker.stand_in import stand_in
from vidbench.settings.prompts import Request

# After Ctrl-C.
_DECODING_S = 10
_NO_MEMORY = Memory(None, None, None)


class LoadTest:
    def __init__(self, job: Job, send: Callable[[Event], None]) -> None:
        assert job.plan.load is not None
        self._job, self._plan, self._send = job, job.plan, send
        self._settings, self._load = job.plan.actual, job.plan.load
        self._downloaded: list[int] = []
        self._stopped_at: float | None = None

    async def run(self) -> None:
        for index, gpu in self._plan.eligible_gpus.items():
            self._send(events.DeviceOpened(rank=0, gpu=index, uuid=gpu.uuid))
        async with connected(self._load.url, self._settings) as server:
            sending = asyncio.create_task(self._send_all(server))
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._stop, sending)
            try:
                with suppress(asyncio.CancelledError):
                    await sending
            finally:
                await server.clear_up()
        if server.undeleted:
            self._send(events.Warned(f"The server did not confirm the deletion of {server.undeleted} of our jobs."))
        await self._decode_all()

    def _stop(self, sending: asyncio.Task[None]) -> None:
        self._stopped_at = time.monotonic()
        sending.cancel()

    async def _send_all(self, server: Server) -> None:
        began = self._begin("warmup")
        try:
            await self._make(server, self._load.requests)
        except Failure as failure:
            self._send(events.Warned(f"The warm-up failed ({failure.cause}), so the first requests may be slow."))
        self._send(events.PhaseEnded(0, "warmup", None, time.monotonic() - began, _NO_MEMORY))
        began, numbers = self._begin("requests"), iter(range(self._load.requests))
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._load.concurrency or 0):
                    tasks.create_task(self._client(server, numbers))
                for number, offset_s in enumerate(self._arrivals()):
                    await asyncio.sleep(began + offset_s - time.monotonic())
                    tasks.create_task(self._request(server, number, began + offset_s))
        finally:
            self._send(events.PhaseEnded(0, "requests", None, time.monotonic() - began, _NO_MEMORY))

    def _begin(self, phase: events.Phase) -> float:
        self._send(events.PhaseStarted(0, phase, None))
        return time.monotonic()

    def _arrivals(self) -> Iterator[float]:
        if rate := self._load.request_rate:
            draw = random.Random(self._settings.seed)
            yield from accumulate((draw.expovariate(rate) for _ in range(self._load.requests - 1)), initial=0.0)

    async def _client(self, server: Server, numbers: Iterator[int]) -> None:
        for number in numbers:
            await self._request(server, number, time.monotonic())

    async def _request(self, server: Server, number: int, due: float) -> None:
        self._send(events.RequestSent(number, late_s=max(time.monotonic() - due, 0)))
        try:
            finished = await self._make(server, number)
        except Failure as failure:
            self._send(events.RequestEnded(number, time.monotonic() - due, failure.cause, failure.detail))
        else:
            self._send(events.RequestEnded(number, time.monotonic() - due, **vars(finished)))
            self._downloaded.append(number)

    async def _make(self, server: Server, number: int) -> Finished:
        try:
            async with asyncio.timeout(self._settings.timeout):
                return await server.make_video(self._asked_in(number), self._file_of(number))
        except TimeoutError:
            raise Failure("timed out", f"No video within the timeout of {self._settings.timeout:g} s.") from None

    def _asked_in(self, number: int) -> Request:
        """No two are the same, or a server could answer from a cache."""
        requests = self._plan.requests
        turn, place = divmod(number, len(requests))
        seeds = [request.seed for request in requests]
        return requests[place]._replace(seed=seeds[place] + turn * (max(seeds) - min(seeds) + 1))

    def _file_of(self, number: int) -> Path:
        return Path(self._job.scratch, f"{number}.mp4")

    async def _decode_all(self) -> None:
        self._begin("check")
        for done, number in enumerate(self._downloaded):
            if self._stopped_at and time.monotonic() > self._stopped_at + _DECODING_S:
                left = len(self._downloaded) - done
                self._send(events.Warned(f"{left} of the completed videos were not decoded, and may be faulty."))
                return
            cause, detail = await asyncio.to_thread(fault_in_video, self._file_of(number), self._settings)
            self._send(events.VideoDecoded(number, cause, detail))
            if not cause and not (kept := Path(self._job.folder, VIDEO_FILE)).exists():
                shutil.copyfile(self._file_of(number), kept)


def _run(job: Job, send: Callable[[Event], None]) -> None:
    with suppress(KeyboardInterrupt):  # Before the first request.
        asyncio.run(LoadTest(job, send).run())


if __name__ == "__main__":
    stand_in(_run)
