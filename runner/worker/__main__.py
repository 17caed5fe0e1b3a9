"""What torchrun starts for each rank."""

import atexit
import faulthandler
import gc
import os
import sys
import traceback
from pathlib import Path

import msgspec

from runner.events import STACK_SIGNAL, RankFinished
from runner.preflight.plan import Job
from runner.worker.channel import Channel


def main() -> None:
    faulthandler.enable()
    job = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Job)
    rank = int(os.environ["RANK"])
    # faulthandler needs no interpreter lock, so even a rank that is stuck in native code tells where.
    faulthandler.register(STACK_SIGNAL, os.open(job.stack_file(rank), os.O_WRONLY | os.O_CREAT, 0o600))
    channel = Channel(job.socket, rank)
    try:
        # Collecting among the libraries' objects frees next to nothing, and takes a quarter of the start.
        gc.disable()
        # Imported only now, so that a broken installation is reported like any other failure.
        from runner.worker.benchmark import run_benchmark

        gc.freeze()
        gc.enable()
        run_benchmark(job, channel)
    except BaseException as error:
        traceback.print_exc()
        channel.fail(error)
    # Unloading torch takes seconds, during which the next run waits for the device. Exit handlers still run.
    atexit._run_exitfuncs()
    channel.send(RankFinished(rank=channel.rank))
    os._exit(0)


if __name__ == "__main__":
    main()
