"""What `--slurm` asks for, and how it reads a job's end. `tests.benchmarks.under_slurm` runs the real thing."""

import os
import time

import pytest

from runner import slurm_jobs
from runner.preflight import cluster
from runner.preflight.planning import preflight
from runner.results.store.folders import open_run
from runner.results.store.journal import is_alive
from runner.supervisor.run import new_run, opening_event
from tests.support.machines import NO_GPU
from tests.support.program import call
from vidbench.errors import Refusal
from vidbench.settings.presets import load_preset

SINFO = """a1|gpu*|64|500000|gpu:a100_80gb:2(S:0-1)
h1|gpu*|96|1000000|gpu:h100:4(S:0-1),nvme:1
h2|gpu*|96|1000000|gpu:h100:4(S:0-1)
p1|plain|32|200000|gpu:8
r1|small|16|60000|gpu:rtx_4090:1
c1|cpu|2|8000|(null)
"""


def asked(monkeypatch, preset, card=None, spread=1, values=None, **options):
    monkeypatch.setattr(cluster, "_sinfo", lambda: SINFO)
    found = cluster.find_cluster(card, spread, **options)
    return found.request_for(preflight(load_preset(preset), values or {}, found.as_machine(NO_GPU)))


@pytest.mark.parametrize(
    ("preset", "how", "wanted"),
    [
        (
            "wan_fast",
            {"time": "1:00:00"},
            {"nodes": 1, "gpus_per_node": "h100:1", "cpus_per_task": 4, "time": "1:00:00"},
        ),
        ("wan_fast8", {}, {"nodes": 2, "gpus_per_node": "h100:4", "cpus_per_task": 16}),
        ("wan_fast2", {"spread": 2}, {"nodes": 2, "gpus_per_node": "h100:1"}),
        ("wan_fast2", {"card": "A100_80GB"}, {"nodes": 1, "gpus_per_node": "a100_80gb:2"}),
        ("wan_fast8", {"partition": "plain"}, {"nodes": 1, "gpus_per_node": "8", "partition": "plain"}),
        ("wan_ulysses4", {"partition": "cpu"}, {"nodes": 1, "gpus_per_node": None, "cpus_per_task": 2, "mem": "8000M"}),
    ],
)
def test_a_job_asks_for_what_its_plan_needs_from_a_login_node_without_a_gpu(monkeypatch, preset, how, wanted):
    request = asked(monkeypatch, preset, **how)
    assert {name: request.get(name) for name in wanted} == wanted


def test_a_job_has_memory_for_each_ranks_copy_of_the_weights(monkeypatch):
    assert int(asked(monkeypatch, "wan_fast4")["mem"].removesuffix("M")) > 4 * 23 * 1024


@pytest.mark.parametrize(
    ("preset", "how", "message"),
    [
        ("wan_fast", {"partition": "nope"}, "no partition nope. It has gpu, plain"),
        ("wan_fast", {"card": "b200"}, "Slurm names a100_80gb, h100"),
        ("wan_fast", {"time": "1h"}, "minutes, H:MM:SS"),
        ("wan_fast", {"account": "a\n#SBATCH --x"}, "would not take"),
        ("wan_fast", {"values": {"gpus": (3,)}}, "Slurm chooses"),
        ("wan_fast4", {"card": "a100_80gb"}, "needs 4 GPUs"),
        ("wan_14b", {"partition": "small"}, "a rank has 23.5 GiB"),
    ],
)
def test_what_cannot_run_there_is_refused_before_any_job(monkeypatch, preset, how, message):
    with pytest.raises(Refusal, match=message):
        asked(monkeypatch, preset, **how)


def test_a_jobs_flags_need_slurm(capsys):
    assert call(capsys, "--partition", "gpu")[::2] == (2, "vidbench: --partition is for a job. Add --slurm.\n")


@pytest.mark.parametrize(
    ("log", "status", "cause"),
    [
        ("error: *** JOB 7 ON h1 CANCELLED AT 2027-01-01T00:00:00 DUE TO TIME LIMIT ***", "failed", "time limit"),
        ("error: *** JOB 7 ON h1 CANCELLED AT 2027-01-01T00:00:00 DUE TO PREEMPTION ***", "failed", "pre-empted"),
        ("error: *** JOB 7 ON h1 CANCELLED AT 2027-01-01T00:00:00 ***", "cancelled", "was cancelled"),
        ("error: Detected 1 oom_kill event in StepId=7.0", "failed", "host's memory"),
        ("execve(): python: No such file or directory", "failed", "No such file"),
        ("", "failed", "left no log"),
    ],
)
def test_a_run_waits_while_its_job_is_listed_and_then_has_slurms_reason(monkeypatch, log, status, cause):
    plan = preflight(load_preset("wan_stock"), {}, NO_GPU)
    with new_run(plan) as (folder, journal):
        journal.append(opening_event(plan, folder))
    (folder / "slurm").mkdir()
    (folder / slurm_jobs.SUBMITTED).touch()
    (folder / "slurm" / "7_0_log.out").write_text(log)
    pending = {slurm_jobs.job_name(folder): slurm_jobs.Listed("7", "PENDING", "Resources")}
    for listing in (pending, None, {}):
        monkeypatch.setattr(slurm_jobs, "_listings", {})
        monkeypatch.setattr(slurm_jobs, "_list_jobs", lambda listing=listing: listing)
        assert (is_alive(folder), open_run(folder).status) == ((False, status) if listing == {} else (True, "queued"))
    assert cause in open_run(folder).error.message


def test_slurm_is_asked_again_for_a_job_that_was_just_submitted_and_not_for_those_long_gone(monkeypatch, tmp_path):
    def submitted(name, ago_s):
        (mark := tmp_path / name / slurm_jobs.SUBMITTED).parent.mkdir(parents=True)
        mark.touch()
        os.utime(mark, (time.time() - ago_s,) * 2)
        return tmp_path / name

    job = slurm_jobs.Listed("7", "PENDING", "Resources")
    answers = iter([{}, {"vidbench-new": job}])
    monkeypatch.setattr(slurm_jobs, "_listings", {})
    monkeypatch.setattr(slurm_jobs, "_list_jobs", answers.__next__)
    assert [slurm_jobs.listed_job(submitted(name, 3600)) for name in "abc"] == [None] * 3
    assert slurm_jobs.listed_job(submitted("new", 0)) == job
