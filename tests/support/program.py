"""Runs the headless program as a user would."""

import json
import subprocess
import sys
import time

import psutil

from runner.cli.main import main

QUICK = ("--repeats", "1", "--warmup_steps", "1", "--scope", "denoise", "--no-check")


def start(*arguments, python=sys.executable, **options):
    command = [python, "-m", "runner", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    """The exit status, the JSON lines of standard output, and standard error."""
    output, errors = process.communicate(timeout=600)
    return process.returncode, [json.loads(line) for line in output.splitlines()], errors


def call(capsys, *arguments):
    """In this process, for the commands that start nothing."""
    status = main(list(map(str, arguments)))
    captured = capsys.readouterr()
    return status, captured.out, captured.err


def wait_until(condition, patience_s=180):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
