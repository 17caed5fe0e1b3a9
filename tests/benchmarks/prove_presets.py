"""Runs the shipped presets on one GPU with the output check, and writes docs/preset-record.csv.

It takes only those that the record lacks, so it goes on where it stopped. The runs overlap, so they are not timed.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from runner.faults import Fault
from runner.preflight.machine import probe_machine
from runner.preflight.weighing import host_bytes, of_the_weights
from runner.supervisor.run import supervise
from tests.support.abridged import plans_for
from tests.support.preset_record import RECORD, Row, read_record, settings_hash, shipped_presets, unproven, write_record
from vidbench.settings.sizes import size_in_bytes

# Beside the weights: each rank's context and buffers, and one decode of the small clip.
_RANK_BYTES, _DECODE_BYTES = 1.5 * 2**30, 3 * 2**30


def run_alone(plan, homes):
    """In a home of its own, or the queue would keep the runs apart."""
    os.environ["VIDBENCH_HOME"] = tempfile.mkdtemp(prefix=f"{plan.preset}-", dir=homes)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other runs have the other cores.
    return supervise(replace(plan, threads_per_rank=2))


def bytes_needed(plan):
    if plan.actual.memory_limit:
        return size_in_bytes(plan.actual.memory_limit)
    weights = max(of_the_weights(plan.actual, plan.model).weights.values())
    return (weights + _RANK_BYTES) * plan.actual.processes + _DECODE_BYTES


def run_side_by_side(plans, machine, homes):
    """Gives each result as it comes. A run that its neighbours left no room is tried again, alone."""
    cores, card_bytes, running = len(os.sched_getaffinity(0)), machine.gpus[0].memory_bytes, {}
    waiting = [(plan, min(bytes_needed(plan), card_bytes)) for plan in plans]
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        while waiting or running:
            for plan, needed in list(waiting):
                together = [(plan, needed), *running.values()]
                held, ranks = sum(size for _, size in together), sum(one.actual.processes for one, _ in together)
                offloaded = sum(host_bytes(one.actual, one.model, size) for one, size in together if one.loads_on_host)
                if not running or (held <= card_bytes and ranks <= cores and offloaded <= machine.host_bytes):
                    waiting.remove((plan, needed))
                    running[pool.submit(run_alone, plan, homes)] = plan, needed
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                (plan, needed), result = running.pop(finished), finished.result()
                if _lacked_room(result) and needed < card_bytes:
                    waiting.append((plan, card_bytes))
                else:
                    yield result


def _lacked_room(result):
    return "does not fit" in result.check.reason or (result.error and result.error.fault is Fault.OUT_OF_MEMORY)


def as_row(preset, extent, results):
    checked = next(one for one in results if one.asked.check)
    verdict = checked.check.verdict if all(one.status == "ok" for one in results) else "failed"
    error = next((f"{one.error:.2g}" for one in checked.check.measures if one.name == "output" and one.error), "")
    if checked.world_size > 1:
        extent += f", {checked.world_size} ranks over {checked.facts.backend}"
    card = checked.cards[0].removeprefix("NVIDIA ")
    return Row(preset.name, settings_hash(preset), card, checked.version_of["torch"], extent, verdict, error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="presets, with wildcards such as 'ltx2_*'")
    parser.add_argument("--anew", action="store_true", help="also run those that the record has, as after new code")
    parser.add_argument("--record", type=Path, default=RECORD)
    parser.add_argument("--keep", type=Path, help="keep the runs in this folder")
    asked, shipped, machine = parser.parse_args(), shipped_presets(), probe_machine()
    if unknown := [one for one in asked.names if not any(fnmatchcase(name, one) for name in shipped)]:
        sys.exit(f"No shipped preset matches {unknown[0]}.")
    if machine.accelerator != "cuda":
        sys.exit("This needs a CUDA GPU. sweep_presets runs the miniatures on the CPU.")
    chosen = {name: preset for name, preset in shipped.items() if any(fnmatchcase(name, one) for one in asked.names)}
    kept = shipped.keys() - chosen.keys() if asked.anew else shipped.keys()
    rows = {name: row for name, row in read_record(asked.record).items() if name in kept}
    write_record(rows, asked.record)

    due = {name: plans_for(chosen[name], machine) for name in unproven(chosen, rows)}
    plans = sorted((plan for plans, _ in due.values() for plan in plans), key=bytes_needed, reverse=True)
    results, began = {name: [] for name in due}, time.monotonic()
    with tempfile.TemporaryDirectory() as homes:
        for result in run_side_by_side(plans, machine, asked.keep or homes):
            name, reason = result.preset, result.error.message if result.error else result.check.reason
            print(
                f"{time.monotonic() - began:4.0f} s {name}: {result.status}, {result.check.verdict}. {reason}",
                flush=True,
            )
            results[name].append(result)
            if len(results[name]) == len(due[name][0]):
                rows[name] = as_row(chosen[name], due[name][1], results[name])
                write_record(rows, asked.record)
    sys.exit("\n".join(f"{name} {why}." for name, why in unproven(chosen, rows).items()) or 0)


if __name__ == "__main__":
    main()
