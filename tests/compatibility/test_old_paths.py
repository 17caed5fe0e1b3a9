"""`released_names.txt` lists the first release's modules, and the names in its public ones. It is never edited.

In a signature, `?` marks a parameter that has a default.
"""

import importlib
import inspect
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
import torch

from runner.old_paths import MOVED
from tests.support.checkpoints import load, plain_diffusers, relative_error, request_of
from tests.support.group import plan_on_checkpoint
from tests.support.journals import stored_run
from tests.support.machines import NO_GPU
from vidbench.settings.reference import reference_tables

LISTED = (Path(__file__).parent / "released_names.txt").read_text()
RELEASED = {module: names.split("\n")[:-1] for module, names in re.findall(r"^(\S+)\n((?: .*\n)*)", LISTED, re.M)}


def takes_the_same_calls(found, released):
    """With every parameter by name, with as many as may be by position, and with only those that are needed."""
    parameters = [one for one in released.split(", ") if one and not one.startswith("*")]
    names = [re.match(r"\w+", one)[0] for one in parameters]
    positional = [name for name, one in zip(names, parameters, strict=True) if "by name" not in one]
    signature = inspect.signature(found)
    try:
        signature.bind(**dict.fromkeys(names))
        signature.bind(**{name: None for name, one in zip(names, parameters, strict=True) if "?" not in one})
    except TypeError:
        return False
    return list(signature.parameters)[: len(positional)] == positional


def test_every_released_module_imports_and_has_its_public_names():
    broken = []
    for path, lines in RELEASED.items():
        module = importlib.import_module(path)
        for name, parameters in (re.fullmatch(r" +([\w.]+)(?:\((.*)\))?", line).groups() for line in lines):
            found = reduce(lambda owner, part: getattr(owner, part, ...), name.split("."), module)
            if found is ... or (parameters is not None and not takes_the_same_calls(found, parameters)):
                broken.append(f"{path}.{name}")
    assert (broken, MOVED.keys() - RELEASED.keys()) == ([], set())
    assert len(RELEASED) > 200


def test_a_changed_signature_would_be_noticed():
    changed = [lambda b, a=0: 0, lambda a, b: 0, lambda a, b=0, *, c: 0, lambda a, c=0, b=0: 0, lambda a, b=0, c=0: 0]
    assert [takes_the_same_calls(function, "a, b?") for function in changed] == [False] * 4 + [True]


def test_a_program_of_the_first_release_still_runs():
    stored_run("wan_stock"), stored_run("wan_fast", step_ms=(50.0,) * 3)
    program = """
from runner.errors import Refusal
from runner.results import comparison
from runner.results.entry import into_entries
from runner.results.store import find_run
from runner.settings.machine import Machine
from runner.settings.preflight import preflight
from runner.settings.presets import load_preset
from runner.settings.schema import *

runs = [find_run(name) for name in ("wan_stock", "wan_fast")]
print(comparison.Comparison(into_entries(runs)).rows[1].speedup.text, runs[1].settings["fuse_qkv"], WORKLOAD)
try:
    preflight(load_preset("wan_fast"), {"height": 50}, Machine())
except Refusal:
    print("refused")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1.14× True Workload\nrefused\n"
    assert subprocess.check_output([sys.executable, "-m", "runner.settings.reference"], text=True) == reference_tables()


def test_an_old_path_gives_the_same_objects_and_no_others():
    assert importlib.import_module("runner.settings.presets") is importlib.import_module("vidbench.settings.presets")
    with pytest.raises(ImportError):
        importlib.import_module("runner.settings.never_there")
    assert not hasattr(importlib.import_module("runner.results.store"), "never_there")


def test_a_plan_is_still_applied_by_the_old_three_calls(checkpoint):
    order, folder = importlib.import_module("runner.worker.optimizations.order"), checkpoint("wan")
    plan = plan_on_checkpoint(NO_GPU, folder, {"attention_provider": "sdpa", "guidance": "batched"})
    attention, batches = order.make_attention(plan, None), []
    pipeline = order.change_model(load(folder), plan, attention, torch.device("cpu"))
    order.change_execution(pipeline, plan, None, torch.device("cpu"))
    pipeline.transformer.proj_out.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    assert relative_error(request_of(pipeline, folder), plain_diffusers(folder)) < 1e-4
    assert (attention.was_called, batches) == (True, [2] * 3)
