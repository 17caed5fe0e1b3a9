"""Seeded properties of the gate, over random histories."""

import random
import shutil
import time

import pytest
from msgspec.structs import replace

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.entry import Entry
from runner.results.analysis.gate import rule, worst
from runner.results.analysis.limits import Limits
from runner.results.store.folders import new_run_folder, save_result, set_label
from runner.results.store.labels import note_request
from runner.results.store.result import Cause, Check
from tests.support.journals import stored_run
from tests.support.program import call

BAD = ("crashed", "wrong", "interrupted", "slow", "slow and noisy")


def timed(run, seconds):
    return replace(run, repeat_s={"encode": [], "decode": [], "denoise": seconds, "total": seconds})


class History:
    def __init__(self, draw):
        self.draw, self.template = draw, stored_run()
        shutil.rmtree(self.template.folder)

    def add(self, name, label, kinds):
        """One command, with a configuration of each kind. A bad one is bad in some round."""
        group, rounds = f"{self.draw.getrandbits(32):x}", self.draw.randint(1, 3)
        note_request(label, [name])
        for slot, kind in enumerate(kinds):
            spoilt = self.draw.randrange(rounds)
            for index in range(rounds):
                run = self._run(kind if index == spoilt or "slow" in kind else "good")
                folder = new_run_folder()
                seat = {"group": group if rounds * len(kinds) > 1 else None, "slot": slot, "round": index}
                facts = {"id": folder.name, "folder": str(folder), "created_at": time.time()}
                save_result(replace(run, preset=name, **seat, **facts))
                set_label(folder, label)

    def _run(self, kind):
        spread = {"good": (1, 1.005), "slow": (1.2, 1.21), "slow and noisy": (1.1, 4)}.get(kind, (1, 1.005))
        run = timed(self.template, [self.draw.uniform(*spread) for _ in range(3)])
        if kind in ("crashed", "wrong"):
            check = Check("failed" if kind == "wrong" else "unchecked")
            return replace(run, status="failed", check=check, error=Cause(0, "check", "planted"))
        return replace(run, status="interrupted") if kind == "interrupted" else run


@pytest.mark.parametrize("seed", range(60))
def test_a_gate_exits_0_only_if_the_newest_evidence_is_good(capsys, seed):
    draw = random.Random(seed)
    history, newest = History(draw), draw.choice([*BAD, "good", "missing", "duplicated"])
    history.add("base", "solo", ["good"])
    history.add("mine", "before", ["good"])
    for _ in range(draw.randint(1, 3)):
        history.add("mine", "after", [draw.choice(["good", "good", *BAD])])
    if newest == "missing":
        note_request("after", ["mine"])
    else:
        history.add("mine", "after", [draw.choice(BAD), "good"] if newest == "duplicated" else [newest])
    # Only a label knows of a run that was asked for and never started.
    for runs in [("label:before", "label:after"), *([] if newest == "missing" else [("base", "mine")])]:
        status = call(capsys, "compare", *runs, "--fail-if-slower", 3, "--format=csv")[0]
        assert (status == 0) == (newest == "good")
        assert status == 1 or newest not in ("crashed", "wrong", "missing")


def test_identical_sides_with_three_rounds_pass_a_limit_of_3_percent():
    draw, template = random.Random(0), stored_run()

    def side(name):
        luck = [draw.gauss(1, 0.01) for _ in range(3)]
        return Entry(
            [timed(replace(template, id=name), [one * draw.gauss(1, 0.005) for _ in range(3)]) for one in luck]
        )

    outcomes = [worst(rule(Comparison([side("a"), side("b")], Limits(slower_percent=3)))) for _ in range(1000)]
    assert outcomes.count("passed") >= 950
