"""Tries the output check on trained weights: every preset's techniques and the planted faults, on the shapes model.

It exits 1 unless each has the verdict that it should. Words on the command line select cases by a part of their name.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from msgspec.structs import asdict

from runner.preflight.machine import probe_machine
from runner.preflight.planning import preflight
from runner.results.text import number
from tests.support.group import RANKS, run_plans
from tests.support.late_faults import planted, shortcut
from tests.support.wrong_outputs import fault
from tests.worker.test_audit import TABLE
from vidbench.errors import Refusal
from vidbench.home import SHIPPED_PRESETS
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset, toml_files
from vidbench.settings.schema import DEFAULTS, TECHNIQUES
from vidbench.techniques import losses_of

WRONG = ("stale_output", "stale_timestep", "ignore_the_prompt", "one_nan", "drop_half_the_keys")
SHORTCUTS = ("stale_last_block", "same_text_late", "stored_keys_and_values", "black_frames", "weaker_guidance")
# A tenth of one layer's output, or 0.2% of the last update, moves these by less than twice bfloat16's rounding.
WITHIN_BFLOAT16 = ("fault_attention_first_None", "fault_block_first_1", "fault_scheduler_last_None")
QUICK = {"warmup_steps": 0, "repeats": 1, "yardsticks": False, "audit": "all", "num_inference_steps": 6}
# The faults are written for this guidance.
SHORT = {"num_inference_steps": 5, "guidance_scale": 5.0, "scope": "denoise"}


def techniques_of(preset, machine):
    """Without a GPU, what needs one has its stand-in of the tiny size."""
    loaded = load_preset(preset)
    settings = DEFAULTS | (
        merge(loaded.layers) if machine.gpus else asdict(preflight(loaded, {"size": "tiny"}, machine).actual)
    )
    return {name: settings[name] for name in TECHNIQUES if settings[name] != DEFAULTS[name]}


def faults():
    for place, time, rank, settings in TABLE:
        yield f"{place}_{time}_{rank}", settings | {"plugin": planted(place, time, rank), "repeats": 2}
    yield from ((name, {"plugin": fault(name), "attention_provider": "sdpa"}) for name in WRONG)
    yield from ((name, {"plugin": shortcut(name), "scope": "pipeline"}) for name in SHORTCUTS)
    yield "swap_shards", {"plugin": fault("swap_shards"), "ulysses_degree": 2}


def cases(machine):
    for preset in toml_files(SHIPPED_PRESETS):
        if preset.startswith(("shapes", "wan", "vace")):
            yield preset, techniques_of(preset, machine)
    yield from ((f"fault_{name}", SHORT | settings) for name, settings in faults())


def plans_for(machine, dtype, words):
    plans = {}
    for name, settings in cases(machine):
        if not any(word in name for word in words or [""]):
            continue
        is_split = settings.keys() & {"ulysses_degree", "ring_degree"} or settings.get("guidance") == "parallel"
        shared = {"placement": "shared"} if machine.gpus and is_split else {}
        try:
            plan = preflight(load_preset("shapes_stock"), QUICK | shared | settings | {"dtype": dtype}, machine)
        except Refusal as refusal:
            print(f"{name}: refused. {refusal}")
            continue
        if plan.actual.processes > RANKS:
            print(f"{name}: left out, because it needs more than {RANKS} ranks")
        elif same := next((other for other in plans if plans[other].actual == plan.actual), None):
            print(f"{name}: the same as {same}")
        else:
            plans[name] = plan
    return plans


def report(name, plan, outcome):
    """Whether the verdict is the right one."""
    expected = "failed" if name.startswith("fault") else "lossy" if losses_of(plan.actual, plan.model) else "passed"
    try:
        check = outcome.check
    except (AssertionError, OSError) as error:
        print(f"{name}: NO VERDICT. {str(error)[-600:]}")
        return False
    shown = [one for one in check.measures if one.error is None or one.error > one.limit / 20]
    errors = ", ".join(f"{one.name} {number(one.error)} of {number(one.limit)}" for one in shown)
    is_known = name in WITHIN_BFLOAT16 and plan.actual.dtype == "bfloat16"
    remark = "" if check.verdict == expected else ", a known miss" if is_known else ", WRONG"
    print(f"{name}: {check.verdict}{remark}. {errors}")
    return check.verdict == expected or is_known


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    plans = plans_for(probe_machine(), options.dtype, options.words)
    with tempfile.TemporaryDirectory() as folder:
        outcomes = run_plans(plans, Path(folder), timeout_s=None)
        wrong = [name for name in plans if not report(name, plans[name], outcomes[name])]
    sys.exit(f"Not as they should be: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
