"""The life of a process that stands in for the ranks, as for a command or a load test. It loads no torch."""

import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

import msgspec

from runner.events import Event, RankFinished
from runner.preflight.plan import Job
from runner.worker.channel import Channel
from vidbench.errors import Refusal


def stand_in(run: Callable[[Job, Callable[[Event], None]], None]) -> None:
    job = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Job)
    channel = Channel(job.socket, 0)
    try:
        run(job, channel.send)
    except BaseException as error:
        if not isinstance(error, Refusal):
            traceback.print_exc()
        channel.fail(error)
    channel.send(RankFinished(rank=0))
    threading.Event().wait()  # Like torchrun, it stays until the supervisor ends it.
