"""Runs every shipped preset at the tiny size, and exits 1 unless each ends as it should."""

import sys

from tests.benchmarks.running import run_preset
from vidbench.home import SHIPPED_PRESETS
from vidbench.settings.presets import toml_files

LOSSY = ("_layerwise", "_fp8", "_sea", "_first_block", "_taylorseer", "_sparse")


def main():
    wrong = []
    for name in sys.argv[1:] or toml_files(SHIPPED_PRESETS):
        result = run_preset(name, "--tiny", "--repeats", 1)
        print(f"{name}: {result['status']}, check {result['check']['verdict']}", *result["warnings"], flush=True)
        if (result["status"], result["check"]["verdict"]) != ("ok", "lossy" if name.endswith(LOSSY) else "passed"):
            wrong.append(name)
    sys.exit(f"Not as they should be: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
