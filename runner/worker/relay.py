"""Carries lines between the supervisors of a run's nodes, through the store of node 0's torchrun.

It is a process of its own, so that it outlives a rank and takes no time from one. Lines from standard input go from
node 0 to all others, or from another to node 0. Lines that arrive go to standard output.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from queue import SimpleQueue

import msgspec

from runner.preflight.nodes import Nodes

_POLL_S = 0.05
_STORE_TIMEOUT = timedelta(seconds=30)


def main(nodes: Nodes) -> None:
    outbox: SimpleQueue[bytes] = SimpleQueue()
    reader = threading.Thread(target=_read_lines, args=(outbox,), daemon=True)
    reader.start()
    from torch._C._distributed_c10d import TCPStore  # Late, so that the supervisor never waits for a full pipe.

    _wait_for_listener(nodes)
    store = TCPStore(nodes.host, nodes.port, is_master=False, timeout=_STORE_TIMEOUT)
    receivers = [0] if nodes.rank else range(1, nodes.count)
    # Node 0 stays until its last words have been fetched, because the store ends with it.
    while reader.is_alive() or not outbox.empty() or any(store.queue_len(_inbox(node)) for node in receivers):
        if lines := b"".join(outbox.get() for _ in range(outbox.qsize())):
            for node in receivers:
                store.queue_push(_inbox(node), lines)
        for _ in range(store.queue_len(_inbox(nodes.rank))):
            sys.stdout.buffer.write(store.queue_pop(_inbox(nodes.rank)))
            sys.stdout.buffer.flush()
        time.sleep(_POLL_S)


def _inbox(node: int) -> str:
    return f"vidbench/inbox/{node}"


def _read_lines(outbox: SimpleQueue[bytes]) -> None:
    with open(sys.stdin.fileno(), "rb", closefd=False) as lines:
        for line in lines:
            outbox.put(line)


def _wait_for_listener(nodes: Nodes) -> None:
    """torch's own attempts come at ever longer intervals."""
    while True:
        with suppress(OSError), socket.create_connection((nodes.host, nodes.port), timeout=5):
            return
        time.sleep(4 * _POLL_S)


if __name__ == "__main__":
    try:
        main(msgspec.json.decode(sys.argv[1], type=Nodes))
    except RuntimeError as error:
        print(f"The connection to node 0 has ended: {error}".partition("\n")[0], file=sys.stderr, flush=True)
    os._exit(0)
