"""Which run a comparison recommends, and how it says so."""

import json
import random
import shlex

import pytest

from runner import events
from runner.results.analysis.comparison import Comparison
from runner.results.analysis.entry import into_entries
from runner.results.analysis.gate import rule, worst
from runner.results.analysis.limits import Limits
from runner.results.analysis.speedup import speedup
from runner.results.reports.comparison_report import comparison_report
from runner.results.reports.exports.formats import FORMATS
from tests.support.journals import FAILED, stored_run
from tests.support.program import call
from tests.support.videos import run_with_videos
from vidbench.home import INSTALL_ROOT

LOSSY, UNCHECKED = events.Checked("lossy", ""), events.Checked("unchecked", "")
PEERS = ["wan_stock", "wan_fast", "wan_sparse", "xdit_fastest", "cache_dit_fastest", "cache_dit", "xdit"]


def lossy(name, ms, levels):
    """1 level is 48.1 dB, and 8 are 30.1."""
    return run_with_videos(lambda _: levels, ms, name=name, extra=[LOSSY], computed_steps=4)


def held_to(runs, **limits):
    return Comparison(into_entries(runs), Limits(**limits))


def answer(runs, **limits):
    return json.loads(FORMATS["json"](held_to(runs, **limits)))


def short_text(runs, **limits):
    return FORMATS["md"](held_to(runs, **limits)).partition("<details>")[0]


@pytest.fixture
def runs():
    exact = run_with_videos(ms=700, name="exact", fuse_qkv=True)
    return [run_with_videos(ms=1000), exact, lossy("mild", 400, 1), lossy("bold", 200, 8)]


@pytest.mark.parametrize(("limit", "name"), [(None, "exact"), (60, "exact"), (40, "mild"), (25, "bold")])
def test_it_is_the_fastest_run_that_meets_the_limit_and_only_its_lines_are_printed(runs, limit, name):
    found, text = answer(runs, min_psnr_db=limit), FORMATS["md"](held_to(runs, min_psnr_db=limit))
    assert (found["recommended"], found["fastest_exact"], found["verdicts"][0][: 5 + len(name)]) == (
        name,
        "exact",
        f"Use {name}:",
    )
    assert (text.count("vidbench.apply("), f"Use {name} in your program" in text) == (1, True)


def test_without_a_limit_the_faster_lossy_runs_are_named_with_what_they_give_up(runs):
    text = short_text(runs)
    assert "Faster, but lossy: bold (30.1 dB), mild (48.1 dB)." in text
    assert "saving wan_stock's video as H.264 gives" in text


def test_a_lossy_run_whose_frames_differ_by_under_half_a_level_is_within_rounding(runs):
    assert answer([*runs, lossy("same", 500, 0)])["verdicts"][0].startswith(
        "Use same: 1.62× as fast as wan_stock, and within"
    )


def test_where_noise_cannot_separate_two_runs_the_one_that_gives_up_less_wins(runs):
    first = answer([*runs[:2], lossy("barely", 695, 1)], min_psnr_db=40)["verdicts"][0]
    assert first.startswith("Use exact:") and first.endswith(
        "Noise cannot separate it from barely, and it gives up less."
    )


def test_fewer_steps_are_a_rival_by_whole_time_and_pass_no_gate(runs):
    fewer = run_with_videos(lambda _: 1, 1000, name="fewer", num_inference_steps=2)
    found = answer([*runs[:2], fewer], min_psnr_db=40)
    row = found["rows"][2]
    assert (row["speedup"], row["speedup_basis"], round(row["psnr_db"]), row["quality"]) == (2.6, "total", 48, "lossy")
    assert (found["recommended"], answer([*runs[:2], fewer])["recommended"]) == ("fewer", "exact")
    text = short_text([*runs[:2], fewer], min_psnr_db=40)
    assert ("Another recipe: 2 steps" in text, "pipe(prompt, num_inference_steps=2)" in text) == (True, True)
    for limits in ({"slower_percent": 3}, {"min_psnr_db": 40}):
        assert worst(rule(held_to([runs[0], fewer], **limits))) == "inconclusive"


def test_a_run_without_guidance_is_another_recipe(runs):
    row = answer([runs[0], run_with_videos(lambda _: 8, 500, guidance_scale=1)])["rows"][1]
    assert (row["other_recipe"], row["speedup_basis"], row["quality"]) == (["guidance_scale"], "total", "lossy")


@pytest.mark.parametrize("flags", [{}, {"seed": 5}])
def test_unknown_quality_never_wins_and_comes_with_commands_that_would_measure_it(capsys, flags):
    runs = [
        stored_run("shapes_stock", weights="random"),
        stored_run("shapes_sea", [10.0] * 3, extra=[LOSSY], weights="random", **flags),
    ]
    report = comparison_report(held_to(runs))
    assert report.lead[1] == "Faster, but of unknown quality: shapes_sea."
    assert answer(runs)["recommended"] == answer(runs, min_psnr_db=1)["recommended"] == "shapes_stock"
    [section] = [one for one in report.sections if one.title == "To measure the unknown quality"]
    starts = [shlex.split(command)[3:] for command in section.commands if " compare " not in command]
    plans = [
        json.loads(line) for words in starts for line in call(capsys, *words, "--dry-run", "--json")[1].splitlines()
    ]
    assert [(one["settings"]["weights"], one["settings"]["seed"]) for one in plans] == [("pretrained", 0)] * 2


def test_a_copied_command_needs_no_preset_file_of_this_machine(capsys, tmp_path):
    (mine := tmp_path / "mine.toml").write_text('extends = "shapes_sea"\nheight = 64\nseeds = [3, 4, 5]')
    run = stored_run(str(mine))
    mine.unlink()
    [command] = next(one for one in comparison_report(held_to([run])).sections if one.title == "Reproduce").commands
    settings = json.loads(call(capsys, *shlex.split(command)[3:], "--dry-run", "--json")[1])["settings"]
    assert {name for name in settings if settings[name] != run.settings[name]} <= {"gpus", "seed"}


def test_among_the_peers_it_is_wan_fast_and_a_summary_of_five_is_short(capsys):
    call(capsys, "unpack", INSTALL_ROOT / "docs/examples/peers.zip")
    found = json.loads(call(capsys, "compare", *PEERS, "--json")[1])
    assert (found["recommended"], found["fastest_exact"]) == ("wan_fast", "wan_fast")
    assert (
        found["verdicts"][1]
        == "Faster, but of unknown quality: cache_dit_fastest, xdit_fastest, wan_sparse, cache_dit."
    )
    assert (
        "Precision in the decoder; 20 cached steps; unknown: its own code is unchecked"
        in call(capsys, "compare", "wan_stock", "cache_dit_fastest")[1]
    )
    summary = call(capsys, "compare", *PEERS[:5], "--format", "summary")[1]
    assert (len(summary.split()) <= 350, "<details>" in summary, "vidbench.apply" in summary) == (True, False, True)


def test_runs_of_one_preset_go_by_the_flags_that_set_them_apart():
    plain, planned = stored_run("wan_eager", height=64), stored_run("wan_eager", height=64, computed_steps=4)
    unfused, reseeded = (stored_run("wan_eager", height=64, **flag) for flag in ({"fuse_qkv": False}, {"seed": 1}))
    assert held_to([plain, planned, unfused]).names == [
        "wan_eager",
        "wan_eager computed_steps=4",
        "wan_eager fuse_qkv=false",
    ]
    assert held_to([plain, reseeded]).names == [f"wan_eager {run.id[-4:]}" for run in (plain, reseeded)]


def test_a_summary_counts_the_doubts_that_it_has_no_room_for():
    warned = [stored_run(extra=[events.Warned(f"Doubt {number}. " + "Word " * 60)]) for number in range(5)]
    summary = FORMATS["summary"](held_to(warned))
    left_out = 5 - summary.count("Doubt ")
    assert (len(summary.split()) <= 350, f"has {left_out} more points" in summary) == (True, True)


def test_whatever_the_runs_the_recommended_one_is_sound_and_no_other_such_is_clearly_faster():
    draw, baseline, pool = random.Random(0), run_with_videos(ms=1000), []
    for number in range(24):
        kind, levels = (
            draw.choice(["exact", "lossy", "lossy", "failed", "unchecked", "no frames"]),
            draw.choice([1, 3, 8]),
        )
        ms, verdict = draw.choice([300, 303, 500, 505, 990, 1200]), {"failed": FAILED, "unchecked": UNCHECKED}
        settings = {
            "name": f"run_{number}",
            "fuse_qkv": True,
            "extra": [] if kind == "exact" else [verdict.get(kind, LOSSY)],
        }
        if kind == "no frames":
            run = stored_run(step_ms=[ms] * 3, num_frames=17, **settings)
        else:
            run = run_with_videos(lambda _, levels=levels: levels, ms, **settings)
        pool.append((run, kind, {1: 48.1, 3: 38.6, 8: 30.1}[levels], ms))
    winners = set()
    for _ in range(60):
        drawn, limit = draw.sample(pool, draw.randint(1, 5)), draw.choice([None, 35, 45])
        limits = {"min_psnr_db": limit, "slower_percent": draw.choice([None, 3])}
        fit = {
            run.name: run
            for run, kind, db, ms in drawn
            if (kind == "exact" if limit is None else kind in ("exact", "lossy") and db >= limit)
            if not (limits["slower_percent"] and ms == 1200)
        } | {baseline.name: baseline}
        name = answer([baseline, *(one[0] for one in drawn)], **limits)["recommended"]
        assert name in fit or (name is None and all(one[1] == "failed" for one in drawn))
        for other in fit.values() if name else ():
            assert speedup(*(into_entries([run])[0] for run in (fit[name], other))).reading != "faster"
        draw.shuffle(drawn)
        assert answer([baseline, *(one[0] for one in drawn)], **limits)["recommended"] == name
        winners.add(name)
    assert len(winners) > 3
