"""Limits on a comparison, and two labels against each other."""

import csv
import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest

from runner import events
from runner.preflight.plan import Seat
from runner.results.analysis.lookup import find_run
from runner.results.store.folders import save_result, set_label
from runner.results.store.labels import note_request, request_names
from tests.support.journals import FAILED, MEMORY, gpu_sample, stored_run, with_output
from tests.support.kernels import kernel
from tests.support.program import call
from vidbench.settings.values import headless_command

LABELS = ("compare", "label:before", "label:after")


def labelled(label, *arguments, **settings):
    run = stored_run(*arguments, **settings)
    set_label(Path(run.folder), label)
    return run


def changed(run, **fields):
    save_result(run := msgspec.structs.replace(run, **fields))
    return run


@pytest.mark.parametrize(
    ("flags", "status", "verdict"),
    [
        (["--max-latent-error", 0.11], 0, "passed"),
        (["--max-latent-error", 0.09], 1, "FAILED"),
        (["--min-psnr", 28], 0, "passed"),
        (["--min-psnr", "29dB", "--fail-if-slower", 3], 1, "FAILED"),
    ],
)
def test_output_limits_set_the_status_and_head_the_report(capsys, flags, status, verdict):
    """Frames that are 10 levels apart have 28.1 dB."""
    runs = with_output(stored_run(), 1, 10), with_output(stored_run("wan_fast", [200] * 3), 1.1, 20)
    found, report, _ = call(capsys, "compare", *(run.id for run in runs), *flags)
    assert (found, f"Gate: {verdict}." in "".join(report.splitlines()[2:5])) == (status, True)


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (lambda: stored_run(), 2),
        (lambda: with_output(stored_run(seed=1), 1, 10), 2),
        (lambda: with_output(stored_run(status="failed", extra=[FAILED]), 1, 10), 1),
    ],
    ids=["no output", "another seed", "failed"],
)
def test_an_output_that_cannot_be_judged_never_passes(capsys, make, status):
    assert call(capsys, "compare", with_output(stored_run(), 1, 10).id, make().id, "--min-psnr", 1)[0] == status


def test_a_faster_decode_does_not_hide_slower_denoising(capsys):
    slower = stored_run(step_ms=[130] * 3)
    slower = changed(slower, repeat_s=slower.repeat_s | {"total": [4.0] * 3})
    status, _, said = call(capsys, "compare", stored_run().id, slower.id, "--fail-if-slower", 5)
    assert (status, "total time changed by +0.0%" in said, "denoising time by +30.0%" in said) == (3, True, True)


@pytest.mark.parametrize(("allowed", "status"), [(9, 3), (11, 0)])
def test_the_memory_limit(capsys, allowed, status):
    larger = changed(stored_run(), peak_memory_bytes=round(1.1 * MEMORY.allocated_bytes))
    assert call(capsys, "compare", stored_run().id, larger.id, "--fail-if-memory", allowed)[0] == status


@pytest.mark.parametrize("flags", [[], ["--fail-if-slower", 3]])
def test_a_neighbour_on_the_gpu_makes_it_inconclusive(capsys, flags):
    crowded = stored_run(step_ms=[300] * 3, extra=[gpu_sample(0, other_processes=1, at=time.time() - 0.5)])
    status, report, _ = call(capsys, "compare", stored_run().id, crowded.id, *flags)
    assert (status, "Gate: INCONCLUSIVE" in report, "slower" in report) == (2, True, False)


def test_exports_print_a_declared_limit(capsys):
    run = stored_run(attention_provider=kernel("rounded"), check_limit=0.05, extra=[events.Checked("lossy", "")])
    assert "| lossy, up to 0.05 |" in call(capsys, "compare", run.id)[1]
    [row] = csv.DictReader(call(capsys, "compare", run.id, "--format=csv")[1].splitlines())
    assert row["declared_check_limit"] == "0.05"


def test_labels_are_paired_by_preset_whatever_their_order(capsys):
    for label, preset, ms in [
        ("before", "wan_stock", 100),
        ("before", "wan_fast", 50),
        ("after", "wan_fast", 80),
        ("after", "wan_stock", 100),
    ]:
        labelled(label, preset, [ms] * 3)
    status, output, _ = call(capsys, *LABELS, "--fail-if-slower", 5, "--json")
    assert (status, [(pair["name"], pair["gate"]) for pair in json.loads(output)["pairs"]]) == (
        3,
        [("wan_stock", "passed"), ("wan_fast", "slower")],
    )
    assert len(call(capsys, *LABELS, "--format=csv")[1].splitlines()) == 5


@pytest.mark.parametrize(
    ("tonight", "message"),
    [
        (lambda: labelled("after", status="failed"), "did not succeed under after"),
        (lambda: labelled("after", status="cancelled"), "did not succeed under after"),
        (lambda: note_request("after", ["wan_stock"]), "wan_stock is missing under after"),
        (lambda: labelled("before", "wan_fast"), "wan_fast is missing under after"),
        (lambda: Path(labelled("after").folder, "result.json").write_text('{"format": 99}'), "cannot be read"),
    ],
)
def test_an_older_run_never_stands_in_for_a_failed_or_missing_one(capsys, tonight, message):
    labelled("before"), labelled("after")
    assert call(capsys, *LABELS, "--fail-if-slower", 5)[0] == 0
    tonight()
    status, report, _ = call(capsys, *LABELS, "--fail-if-slower", 5)
    assert (status, message in report) == (1, True)


def test_a_refused_run_is_missing_too(capsys):
    labelled("before"), labelled("after")
    assert call(capsys, "--preset=wan_stock", "--tiny", "--height=50", "--label=after")[0] == 2
    assert call(capsys, *LABELS)[0] == 1
    assert "Did you mean after?" in call(capsys, "compare", "label:before", "label:aftr")[2]
    assert "The label is empty" in call(capsys, "compare", "label:", "label:after")[2]


def test_two_labels_of_one_preset_are_reproduced_by_naming_it_once(capsys):
    for label in ("before", "after"):
        for turn in range(2):
            labelled(label, seat=Seat(label, 0, turn))
    assert call(capsys, *LABELS)[1].count("--preset wan_stock") == 1


GATES = [["--fail-if-slower", 3], ["--fail-if-memory", 3], ["--min-psnr", 1], ["--max-latent-error", 1]]


@pytest.mark.parametrize("gate", GATES, ids=lambda gate: gate[0])
@pytest.mark.parametrize("extra", [[], [FAILED]], ids=["crashed", "wrong"])
@pytest.mark.parametrize("name", ["mine", "wan_stock"])
def test_a_name_means_its_newest_run_and_a_failed_one_fails_every_gate(capsys, gate, extra, name):
    with_output(stored_run(), 1, 10), with_output(stored_run(name="mine"), 1, 10)
    assert call(capsys, "compare", "wan_stock", "mine", *gate)[0] == 0
    failed = stored_run(name=name, status="failed", extra=extra)
    status, _, said = call(capsys, "compare", "wan_stock", "mine", *gate)
    assert (status, failed.id in said) == (1, True)
    assert call(capsys, "compare", "wan_stock", "mine")[0] == 0


def test_an_estimate_over_the_limit_is_inconclusive_until_the_rounds_that_it_names(capsys):
    def gate(group, rounds):
        for slot, pace in enumerate([[100, 101, 99], [150, 233, 320]]):
            for index in range(rounds):
                stored_run(step_ms=[pace[index % 3]] * 3, scope="denoise", seat=Seat(group, slot, index))
        return call(capsys, "compare", group, "--fail-if-slower", 60)

    status, _, said = gate("few", 3)
    needed = int(re.search(r"may be slower.*--rounds (\d+) would settle it", said)[1])
    assert (status, 3 < needed < 12, gate("more", 3 * math.ceil(needed / 3))[0]) == (2, True, 3)


def test_a_pass_says_what_it_could_hide(capsys):
    status, _, said = call(capsys, "compare", stored_run().id, stored_run().id, "--fail-if-slower", 3)
    assert (status, "could hide a slowdown of up to 3.4%" in said) == (0, True)


@pytest.mark.parametrize("other", [{"num_inference_steps": 16}, {"scope": "denoise"}, {"weights": "random"}])
def test_a_gate_does_not_pass_a_run_that_did_other_work(capsys, other):
    assert call(capsys, "compare", stored_run().id, stored_run(**other).id, "--fail-if-slower", 3)[0] == 2


@pytest.mark.parametrize("together", [False, True], ids=["two commands", "one command"])
def test_two_files_with_one_name_both_count(capsys, tmp_path, together):
    files = [tmp_path / folder / "mine.toml" for folder in "ab"]
    for file in files:
        file.parent.mkdir()
        file.write_text("extends = 'wan_stock'")
    for label, paces in (("before", [100, 100]), ("after", [200, 100])):
        for slot, (file, ms) in enumerate(zip(files, paces, strict=True)):
            if not (together and slot):
                note_request(label, request_names("mine", str(file)))
            labelled(label, str(file), [ms] * 3, name="mine", seat=Seat(label, slot) if together else None)
    status, output, _ = call(capsys, *LABELS, "--fail-if-slower", 5, "--json")
    pairs = [(pair["name"], pair["gate"]) for pair in json.loads(output)["pairs"]]
    assert (status, pairs) == (3, [(f"mine ({files[0]})", "slower"), (f"mine ({files[1]})", "passed")])


def test_a_reader_that_has_gone_does_not_cost_the_status():
    reading, writing = os.pipe()
    os.close(reading)
    gate = ["compare", stored_run().id, stored_run(step_ms=[200] * 3).id, "--fail-if-slower=3"]
    assert subprocess.run([sys.executable, "-m", "runner", *gate], stdout=writing, stderr=writing).returncode == 3
    os.close(writing)


def test_a_name_prefers_the_plainest_run_and_shows_its_flags(capsys):
    def run_with(**settings):
        return changed(stored_run(**settings), command=headless_command("wan_stock", settings))

    quantised = run_with(weights="random", quantize="fp8")
    for command in ("show", "compare"):
        assert "ran with --weights random --quantize fp8" in call(capsys, command, "wan_stock")[1]
    reseeded, _ = run_with(seed=7), run_with(seed=7, fuse_qkv=True)
    assert find_run("wan_stock").id == reseeded.id
    drawn, _ = run_with(weights="random"), run_with(fuse_qkv=True)
    assert (quantised.id != drawn.id, find_run("wan_stock").id) == (True, drawn.id)
    plain, _ = run_with(), run_with(weights="random")
    assert find_run("wan_stock").id == plain.id


@pytest.mark.parametrize(
    ("part", "name", "values"),
    [("files", "plugin", ["a" * 64, "b" * 64]), ("versions", "torch", ["2.11", "2.13"])],
)
def test_rounds_from_before_a_change_of_code_are_not_averaged_in(capsys, part, name, values):
    for index, ms in enumerate([100, 200, 200]):
        run = stored_run(step_ms=[ms] * 3, seat=Seat("group", 0, index))
        changed(run, environment=run.environment | {part: {name: values[ms == 200]}})
    assert json.loads(call(capsys, "compare", "wan_stock", "--json")[1])["rows"][0]["median_step_ms"] == 200
    assert f"leaves out 1 of its rounds, from before a change in {name}" in call(capsys, "compare", "wan_stock")[1]


ANOTHER_VIDEO = events.Checked("unchecked", "The plugin makes another video than stock: it changes the scheduler.")


@pytest.mark.parametrize("preset", ["wan_stock", "cogvideox_stock"])
@pytest.mark.parametrize("place", [0, 1])
def test_an_output_that_could_not_be_checked_makes_a_gate_inconclusive(capsys, preset, place):
    runs = [stored_run(preset, extra=[ANOTHER_VIDEO] if at == place else []) for at in range(2)]
    status, report, _ = call(capsys, "compare", *(run.id for run in runs), "--fail-if-slower", 5)
    assert (status, "its output is unchecked. The plugin makes another video" in report) == (2, True)


def test_a_run_whose_check_was_turned_off_may_pass_on_time_and_the_verdict_says_so(capsys):
    unchecked = stored_run(check=False, extra=[events.Checked("unchecked", "The check was turned off.")])
    status, report, _ = call(capsys, "compare", stored_run().id, unchecked.id, "--fail-if-slower", 5)
    assert (status, "The output check did not look at" in report) == (0, True)


@pytest.mark.parametrize("preset", ["wan_stock", "cogvideox_stock"])
@pytest.mark.parametrize("loss", ["the file", "both files", "its end", "a video of the batch"])
def test_a_psnr_gate_does_not_pass_on_the_frames_that_are_left(capsys, preset, loss):
    batch_size = 2 if loss == "a video of the batch" else 1
    runs = [with_output(stored_run(preset, batch_size=batch_size), 1, 10) for _ in range(2)]
    files = [Path(run.folder, "all-frames.npy") for run in runs]
    if loss == "the file":
        files[1].unlink()
    for file in files:
        if loss == "both files":
            file.unlink()
        if loss == "its end":
            np.save(file, np.load(file)[:20])
    status, report, _ = call(capsys, "compare", *(run.id for run in runs), "--min-psnr", 30)
    assert (status, "PSNR is not of all its frames" in report) == (2, True)


@pytest.mark.parametrize(
    ("lost_cores", "load", "status"), [(0.8, None, 2), (0.8, 60, 2), (0.8, 99, 0), (0.05, 60, 0), (None, 60, 0)]
)
def test_a_busy_host_is_a_neighbour_wherever_it_sets_the_pace(capsys, lost_cores, load, status):
    earlier = time.time() - 0.5  # A stored run's phases end now.
    readings = [events.HostSample(100.0, 1, 2, 0, lost_cores, at=earlier)]
    readings += [] if load is None else [gpu_sample(0, load, at=earlier)]
    run = stored_run(extra=readings)
    found, report, _ = call(capsys, "compare", stored_run().id, run.id, "--fail-if-slower", 5)
    assert (found, run.host_was_busy, "the host was busy with other work" in report) == (status, *[bool(status)] * 2)


def with_variables(run, **variables):
    return changed(run, environment=run.environment | {"variables": variables})


def test_variables_are_among_the_differences_and_rounds_under_others_are_not_averaged(capsys):
    with_variables(stored_run(seat=Seat("night", 0, 0), step_ms=[900] * 3), OMP_NUM_THREADS="1")
    with_variables(stored_run(seat=Seat("night", 0, 1)), OMP_NUM_THREADS="8", CUDA_VISIBLE_DEVICES="0")
    with_variables(stored_run(seat=Seat("night", 0, 2)), OMP_NUM_THREADS="8", CUDA_VISIBLE_DEVICES="1")
    with_variables(stored_run("wan_eager"), OMP_NUM_THREADS="8", NCCL_P2P_DISABLE="1")
    report = call(capsys, "compare", "wan_stock", "wan_eager")[1].replace("\\", "")
    assert "leaves out 1 of its rounds, from before a change in CUDA" not in report
    assert "leaves out 1 of its rounds, from before a change in OMP_NUM_THREADS" in report
    assert re.search(r"\| NCCL_P2P_DISABLE \|.*\| 1 \|", report)
    assert json.loads(call(capsys, "compare", "wan_stock", "--json")[1])["rows"][0]["denoise_s"] == pytest.approx(1)
