"""Serves the mixed series of requests from the installed wheel, with each family's fast preset as it is, compiled.

It exits 1 if an answer is not stock's. Names of families on the command line select those.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.checkpoints import save_checkpoint
from tests.support.environments import install_wheel, serve_from_wheel
from tests.support.service import FAST_PRESETS


def main():
    worst = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        programs = install_wheel(Path(scratch, "environment"))
        for name in sys.argv[1:] or FAST_PRESETS:
            save_checkpoint(name, folder := Path(scratch, name))
            errors = serve_from_wheel(programs, Path(tempfile.mkdtemp(dir=scratch)), folder, FAST_PRESETS[name])[
                "errors"
            ]
            print(f"| {name} | {len(errors)} requests | {max(errors.values()):.1e} |", flush=True)
            worst = max(worst, *errors.values())
    sys.exit(not worst < 1e-4)


if __name__ == "__main__":
    main()
