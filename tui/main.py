"""The vidbench dashboard: start benchmarks, watch them, and compare the results."""

import argparse
import gc
import os
import select
import sys
import threading

_HUNG_UP_STATUS = 129
# A full collection takes 50 ms. With Python's own thresholds there is one every few redraws.
_COLLECT_AFTER = (2_000, 10, 100)


def main() -> int:
    argparse.ArgumentParser("vidbench-tui", description=__doc__).parse_args()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        print("vidbench-tui needs a terminal. Without one, use `python -m runner --preset NAME`.", file=sys.stderr)
        return 2
    threading.Thread(target=_exit_on_hangup, daemon=True).start()
    # Collecting among the libraries' objects would slow the start, and later stall the screen.
    gc.disable()
    from tui.app import Dashboard

    gc.freeze()
    gc.set_threshold(*_COLLECT_AFTER)
    gc.enable()
    app = Dashboard()
    app.run()
    return app.return_code or 0


def _exit_on_hangup() -> None:
    """Where a dropped connection sends no signal, Textual would read the dead terminal for ever, at full speed."""
    terminal = select.poll()
    terminal.register(sys.stdin, select.POLLHUP)
    terminal.poll()
    os._exit(_HUNG_UP_STATUS)
