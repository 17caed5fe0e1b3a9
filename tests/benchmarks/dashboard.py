"""Times the real dashboard on a pseudo-terminal of 120 × 40. Names on the command line select parts."""

import os
import random
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import msgspec

from runner import events
from runner.preflight.machine import probe_machine
from runner.results.store.folders import LOG, RESULT
from tests.support import program
from tests.support.journals import MEMORY, gpu_sample, live_run, stored_run
from tests.support.plugins import plugin
from tests.support.terminal import Terminal
from vidbench.home import home, runs_folder

RANKS = 8
FLOOD_LINES, FLOOD_S = 100_000, 10


def report(what, values, unit):
    print(f"| {what} | {median(values):.3g} {unit} | {max(values):.3g} {unit} |", flush=True)


@contextmanager
def usage(terminal, what):
    began, used = time.time(), sum(terminal.usage.cpu_times()[:2])
    yield
    report(f"CPU, {what}", [100 * (sum(terminal.usage.cpu_times()[:2]) - used) / (time.time() - began)], "%")
    report(f"Memory, {what}", [terminal.usage.memory_info().rss / 1e6], "MB")


@contextmanager
def written_run(step_s):
    """A stand-in for 8 GPUs: a journal written at the pace of a real one."""
    stop = threading.Event()

    def write(journal):
        for tick in range(10_000):
            if stop.wait(step_s):
                return
            for rank in range(RANKS):
                ms = 1000 * step_s * random.uniform(0.95, 1.05)
                journal.append(events.StepEnded(rank, 0, tick, ms, MEMORY, wait_ms=ms * random.uniform(0, 0.05)))
                if int(tick * step_s * 4) != int((tick + 1) * step_s * 4):
                    journal.append(gpu_sample(rank, random.randint(80, 100)))

    with live_run(ulysses_degree=RANKS, num_inference_steps=1000, repeats=1) as (journal, folder):
        writer = threading.Thread(target=write, args=[journal])
        writer.start()
        yield folder
        stop.set()
        writer.join()


def first_paint():
    for what, text in (("First paint", "wan_stock"), ("First paint, with a run going", "Step time")):
        with written_run(0.1) if "run" in what else tempfile.TemporaryDirectory():
            seconds = []
            for _ in range(5):
                with Terminal() as terminal:
                    seconds.append(terminal.seen_at(text) - terminal.started_at)
        report(what, seconds, "s")


def real_ranks():
    steps, ends = 40, home() / "ends"
    flags = ("--ulysses_degree", RANKS, "--num_inference_steps", steps, "--env", f"STEP_ENDS={ends}")
    flags += (*program.QUICK, "--warmup_steps", 0, "--plugin", plugin("slow_steps"))
    run = program.start("--preset", "wan_flash", "--tiny", "--json", *flags)
    program.wait_until(lambda: list(runs_folder().glob(f"*/{LOG}")))
    with Terminal() as terminal:
        terminal.seen_at(f" 2/{steps}")
        with usage(terminal, f"{RANKS} real ranks"):
            terminal.seen_at(f" {steps}/{steps}")
        ended = list(map(float, ends.read_text().split()))
        delays = [terminal.seen_at(f" {step}/{steps} ") - at for step, at in enumerate(ended, start=1)]
    program.finish(run)
    report("From a step's end to the screen", delays, "s")


def eight_gpus():
    with written_run(0.1), Terminal() as terminal:
        terminal.seen_at("MHz")
        time.sleep(3)
        with usage(terminal, f"{RANKS} GPUs, 100 ms steps"):
            time.sleep(30)


def history():
    model = stored_run(num_inference_steps=30, ulysses_degree=RANKS)
    for index in range(1999):
        copy = msgspec.structs.replace(model, id=f"copy-{index}", created_at=model.created_at - index)
        (runs_folder() / copy.id).mkdir()
        (runs_folder() / copy.id / RESULT).write_bytes(msgspec.json.format(msgspec.json.encode(copy)))
    seconds = []
    for _ in range(5):
        with Terminal() as terminal:
            terminal.seen_at("wan_stock")
            pressed_at = terminal.press("3")
            seconds.append(terminal.seen_at("of 2,000") - pressed_at)
    report("History of 2,000 runs, opened at once", seconds, "s")


def flood():
    def write(path):
        with path.open("a") as log:
            for line in range(FLOOD_LINES):
                log.write(f"[rank{line % RANKS}] line {line}: {'UserWarning: something happened ' * 3}\n")
                if line % 500 == 0:
                    time.sleep(FLOOD_S * 500 / FLOOD_LINES)

    # Each key, and what it brings on to the screen.
    keys = [("z", "[Step time]"), ("[", "[Log]"), ("]", "[Step time]"), ("z", "MHz"), ("1", "Queue"), ("2", "MHz")]
    with written_run(0.1) as folder, Terminal() as terminal:
        for key, text in (("", "MHz"), ("1", "Queue"), ("2", "MHz")):
            terminal.seen_at(text, terminal.press(key) if key else 0)
            time.sleep(1)
        writer, delays = threading.Thread(target=write, args=[folder / LOG]), []
        writer.start()
        while writer.is_alive():
            for key, text in keys:
                pressed_at = terminal.press(key)
                delays.append(1000 * (terminal.seen_at(text, pressed_at) - pressed_at))
                time.sleep(0.2)
        terminal.seen_at(f"line {FLOOD_LINES - 1}")
        report(f"A key that redraws the screen, in a flood of {FLOOD_LINES:,} lines", delays, "ms")
        report("Memory after the flood", [terminal.usage.memory_info().rss / 1e6], "MB")


def main():
    print("| What | Median | Worst |\n| --- | --- | --- |")
    for part in (first_paint, real_ranks, eight_gpus, history, flood):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["VIDBENCH_HOME"] = str(Path(scratch))
                probe_machine()  # As on every start but the first.
                part()


if __name__ == "__main__":
    main()
