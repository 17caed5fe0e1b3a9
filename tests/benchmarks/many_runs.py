"""Times `runs` with filters over a history of 5,000 copies of an H100 run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from runner.results.store.folders import open_run, save_result
from vidbench.home import INSTALL_ROOT

RUNS = 5_000


def main():
    run = open_run(max((INSTALL_ROOT / "docs" / "examples" / "runs").iterdir()))
    with tempfile.TemporaryDirectory() as home:
        for index in range(RUNS):
            (folder := Path(home, "runs", f"run-{index}")).mkdir(parents=True)
            changes = {"preset": f"preset_{index % 20}", "created_at": time.time() - 3600 * index}
            save_result(replace(run, id=folder.name, folder=str(folder), **changes))
        for flags in (["--preset=preset_3", "--card=h100"], ["--since=30d"], ["--status=ok"]):
            began, command = time.perf_counter(), [sys.executable, "-m", "runner", "runs", *flags]
            listed = subprocess.check_output(command, env=os.environ | {"VIDBENCH_HOME": home})
            print(f"{' '.join(flags)}: {len(listed.splitlines()) - 1} runs in {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
