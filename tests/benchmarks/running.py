"""Runs a preset as a user would, for the scripts in this folder."""

import json
import subprocess
import sys


def run_preset(preset, *flags, env=None):
    command = [sys.executable, "-m", "runner", "--preset", preset, "--weights", "random", "--json", *map(str, flags)]
    finished = subprocess.run(command, capture_output=True, text=True, env=env)
    if not finished.stdout:
        sys.exit(finished.stderr)
    result = json.loads(finished.stdout)
    if result["error"]:
        print(f"{preset} failed: {result['error']}", file=sys.stderr)
    return result
