"""Runs a preset as a user would, or a bare diffusers loop, for the scripts in this folder."""

import json
import subprocess
import sys
from statistics import median


def run_preset(preset, *flags, env=None):
    command = [sys.executable, "-m", "runner", "--preset", preset, "--weights", "random", "--json", *map(str, flags)]
    finished = subprocess.run(command, capture_output=True, text=True, env=env)
    if not finished.stdout:
        sys.exit(finished.stderr)
    result = json.loads(finished.stdout)
    if result["error"]:
        print(f"{preset} failed: {result['error']}", file=sys.stderr)
    return result


def bare_step_ms(settings, *flags):
    command = [sys.executable, "-m", "tests.benchmarks.bare_loop", "--settings", json.dumps(settings), *flags]
    return median(json.loads(subprocess.check_output(command).splitlines()[-1]))
