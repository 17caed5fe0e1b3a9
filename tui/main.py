"""The vidbench dashboard: start benchmarks, watch them, and compare the results."""

import argparse
import sys


def main() -> int:
    argparse.ArgumentParser("vidbench-tui", description=__doc__).parse_args()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        print("vidbench-tui needs a terminal. Without one, use `python -m runner --preset NAME`.", file=sys.stderr)
        return 2
    from tui.app import Dashboard

    app = Dashboard()
    app.run()
    return app.return_code or 0
