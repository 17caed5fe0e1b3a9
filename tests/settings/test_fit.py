"""`fit`, against what H100 runs of the same settings recorded."""

import json
import math
import shlex
import zipfile

import pytest

from runner.card_models import card_named, peak_tflops
from runner.preflight.planning import preflight
from runner.preflight.weighing import estimate, loads_on_the_host
from runner.results.store.folders import open_run
from runner.worker.sizing.allocator import Allocator
from tests.support.machines import with_gpus
from tests.support.program import call
from vidbench.errors import Refusal
from vidbench.home import INSTALL_ROOT
from vidbench.settings.presets import load_preset

pytestmark = pytest.mark.xdist_group("tracer")
EXAMPLES, GIB = INSTALL_ROOT / "docs" / "examples", 2**30
H100 = with_gpus(8, installed=["flash_attn_interface"])


def estimated(preset, **values):
    plan = preflight(load_preset(preset), values, H100, must_fit=False)
    return estimate(plan.actual, plan.model, plan.interpreter)


def fit(capsys, words):
    status, out, errors = call(capsys, "fit", *shlex.split(words), "--json")
    assert status == 0, errors
    return json.loads(out)


def test_the_footprint_and_each_phase_are_near_those_of_the_recorded_runs(tmp_path):
    zipfile.ZipFile(EXAMPLES / "peers.zip").extractall(tmp_path)
    runs = [open_run(journal.parent) for folder in (tmp_path, EXAMPLES) for journal in folder.rglob("events.jsonl")]
    runs = [run for run in runs if run.preset.startswith(("wan", "hunyuan")) and run.kind.times_the_workload]
    runs = [run for run in runs if run.asked.weights == "pretrained" or not run.asked.vae_fuse]  # An older decoder.
    assert len(runs) == 9
    for run in runs:
        needed = estimated(run.preset, weights=run.asked.weights, scope=run.asked.scope)
        for phase in [one for one in run.phases if one.phase in ("denoise", "decode")]:
            allocated = needed.weights[phase.phase] + needed.activations[phase.phase]
            assert allocated == pytest.approx(phase.allocated_bytes, rel=0.05), (run.preset, phase.phase)
        assert needed.least_bytes < run.peak_memory_bytes < needed.needed_bytes
        held = run.peak_footprint_bytes or run.peak_reserved_bytes + needed.overhead_bytes
        assert needed.footprint_on(78 * GIB) == pytest.approx(held, rel=0.1), run.preset


@pytest.mark.parametrize(
    ("preset", "values", "allocated_gib", "footprint_gib"),
    [
        ("wan_stock", {"weights": "random", "scope": "denoise"}, {"denoise": 17.23}, 20.38),
        ("wan_sparse", {"weights": "random", "scope": "denoise"}, {"denoise": 10.53}, 14.43),
        ("wan_fast_24gb", {"weights": "random", "random_encoders": True}, {"denoise": 13.59, "decode": 16.02}, 18.62),
    ],
)
def test_it_is_near_what_an_h100_held_for_the_wan_presets(preset, values, allocated_gib, footprint_gib):
    needed = estimated(preset, **values)
    found = {phase: (needed.weights[phase] + needed.activations[phase]) / GIB for phase in allocated_gib}
    assert found == pytest.approx(allocated_gib, rel=0.05)
    assert needed.footprint_on(78 * GIB) / GIB == pytest.approx(footprint_gib, rel=0.1)


SMALL = {"scope": "denoise", "num_frames": 17, "guidance": "batched", "compile_mode": "default"}


@pytest.mark.parametrize(
    ("preset", "values", "room", "footprint_gib"),
    [
        ("wan_i2v_sparse", {"scope": "denoise"}, 78 * GIB, 31.46),
        ("wan_i2v_sparse", {"random_encoders": True, "offload": "auto"}, 24 * 10**9, 19.58),
        ("wan_1_3b", SMALL, 78 * GIB, 4.84),
        ("wan_1_3b", SMALL | {"quantize": "fp8"}, 78 * GIB, 3.55),
        ("wan_1_3b", SMALL | {"offload": "auto"}, 4 * GIB, 2.55),
        ("wan_1_3b", SMALL | {"offload": "auto", "quantize": "fp8"}, 4 * GIB, 2.34),
        ("vace_stock", {"offload": "block", "num_frames": 33}, 78 * GIB, 13.55),
        ("wan_cfg2", {"scope": "denoise", "placement": "shared"}, 39 * GIB, 16.88),
        ("ltx_fast", {}, 28.76 * GIB, 26.11),
        ("wan_stock", {"scope": "forward"}, 22.4 * GIB, 17.69),
        # These had no part in choosing the footprint's factors.
        ("wan_14b_24gb", {"random_encoders": True}, 24 * 10**9, 21.71),
        ("wan_i2v_24gb", {"random_encoders": True}, 24 * 10**9, 21.00),
        ("ltx2_fast", {"scope": "denoise"}, 78 * GIB, 49.36),
        ("cosmos3_fast", {"scope": "denoise"}, 78 * GIB, 36.91),
        ("h3_fast", {"scope": "denoise"}, 78 * GIB, 76.05),
        ("wan_fast8", {"scope": "denoise", "placement": "projected"}, 78 * GIB, 13.65),
        ("wan_ring4", {"scope": "denoise", "placement": "projected"}, 78 * GIB, 15.90),
        ("wan_a14b_24gb", {"random_encoders": True}, 24 * 10**9, 19.58),
        ("wan_1_3b", {}, 17.88 * GIB, 16.55),
        ("hunyuan_trim", {}, 43.14 * GIB, 40.56),
        ("wan_fastest", {"scope": "denoise"}, 14.41 * GIB, 13.80),
        ("wan_i2v_sparse", {"scope": "denoise"}, 28.93 * GIB, 27.59),
    ],
)
def test_the_footprint_is_near_an_h100s_with_room_and_under_a_limit(preset, values, room, footprint_gib):
    footprint = estimated(preset, weights="random", **values).footprint_on(room)
    assert footprint / GIB == pytest.approx(footprint_gib, rel=0.1)


@pytest.mark.parametrize(
    ("preset", "scope", "too_little_gib", "enough_gib"),
    [
        ("wan_sparse", "denoise", 12.96, 14.42),
        ("cogvideox_fast", "pipeline", 10.35, 11.09),
        ("ltx_fast", "forward", 26.43, 28.76),
    ],
)
def test_the_need_lies_between_limits_under_which_a_run_failed_and_succeeded(preset, scope, too_little_gib, enough_gib):
    assert too_little_gib < estimated(preset, weights="random", scope=scope).needed_bytes / GIB <= enough_gib


@pytest.mark.parametrize(("quantize", "on_host"), [("none", False), ("fp8", True)])
def test_weights_that_barely_fit_wait_on_the_host_if_they_are_to_be_quantised(quantize, on_host):
    plan = preflight(load_preset("ltx_fast"), {"weights": "random", "quantize": quantize}, H100)
    assert loads_on_the_host(plan.actual, plan.model, int(27.52 * GIB)) == on_host


def test_freed_blocks_join_within_a_segment_and_never_across_two():
    allocator = Allocator()
    for key in (1, 2):
        allocator.take(key, GIB)
    for key in (1, 2):
        allocator.give_back(key)
    allocator.take(3, 2 * GIB)
    assert allocator.reserved == 4 * GIB
    allocator.give_back(3)
    for key in range(8):
        allocator.take(key, GIB // 2)
    for key in range(8):
        allocator.give_back(key)
    allocator.take(9, 2 * GIB)
    assert allocator.reserved == 4 * GIB


@pytest.mark.parametrize("name", ["cogvideox", "ltx", "vace", "hunyuan1", "ltx2", "h3", "cosmos3"])
def test_every_family_can_be_traced_and_a_larger_frame_needs_more(name):
    shape = load_preset(f"{name}_stock")
    settings = preflight(shape, {"weights": "random"}, H100, must_fit=False).actual
    full = estimated(f"{name}_stock", weights="random", scope="denoise")
    narrow = estimated(f"{name}_stock", weights="random", scope="denoise", width=settings.width // 128 * 64)
    assert 0.2 < narrow.activations["denoise"] / full.activations["denoise"] < 0.8


def test_each_suggestion_fits_and_the_exact_ones_come_first(capsys):
    asked = "--preset wan_i2v --card 'rtx 5090' --cards 4"
    found = fit(capsys, asked)
    assert (found["fits"], found["needed_bytes"]) == (False, max(found["phases"].values()))
    assert all(max(one["needed_bytes"], one["footprint_bytes"]) <= one["room_bytes"] for one in found["suggestions"])
    assert [one["losses"] for one in found["suggestions"]][:2] == [[], []]
    assert [one["settings"].get("shard_weights", one["settings"].get("offload")) for one in found["suggestions"]][
        :2
    ] == [
        True,
        "auto",
    ]
    for one in found["suggestions"]:
        again = fit(capsys, f"{asked} {one['flags']}")
        assert (again["fits"], again["footprint_bytes"], again["suggestions"]) == (True, one["footprint_bytes"], [])


def test_ways_to_shrink_the_decode_are_not_traced_while_the_steps_cannot_fit(capsys, monkeypatch):
    budgets = set()

    def noting(settings, *others):
        budgets.add(settings.vae_budget)
        return estimate(settings, *others)

    monkeypatch.setattr("runner.preflight.fitting.estimate", noting)
    assert len(fit(capsys, "--preset wan_14b --card 'RTX 4090' --cards 4")["suggestions"]) == 2
    assert budgets & {"5GB", "8GB", "16GB"} == {"8GB"}


def test_a_cut_down_card_has_its_own_peak():
    assert [peak_tflops(f"NVIDIA GeForce {name}", "bfloat16") for name in ("RTX 4090 D", "RTX 4090")] == [147, 165]


def test_it_finds_the_settings_of_the_preset_for_24_gb(capsys):
    [first, *_] = fit(capsys, "--preset wan_fast --card 24GB")["suggestions"]
    assert (first["settings"].keys(), first["losses"]) == ({"offload_encoders", "vae_budget"}, [])
    assert "wan_fast_24gb fits 24GB" in call(capsys, "fit", "--preset", "wan_fast_24gb", "--card", "24GB")[1]


@pytest.mark.parametrize(
    ("typed", "name", "gib"),
    [
        *((typed, "RTX 4090", 23.5) for typed in ("RTX 4090", "rtx4090", "4090", "NVIDIA GeForce RTX_4090 24GB")),
        ("RTX 4090 48GB", "RTX 4090 48GB", 47),
        ("NVIDIA H100 80GB HBM3", "H100", 78),
        ("h100-pcie", "H100", 78),
        ("A100-SXM4-40GB", "A100 40GB", 39.2),
        ("a10g", "A10G", 22),
        ("L40s", "L40S", 44.1),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", 47),
        ("NVIDIA GH200 480GB", "GH200", 93.7),
        ("24 GB", "24 GB", 22.4),
        ("32GiB", "32GiB", 32),
    ],
)
def test_a_card_goes_by_any_spelling_or_by_its_size(typed, name, gib):
    card = card_named(typed)
    assert (card.name, card.memory_bytes / GIB) == (name, pytest.approx(gib, abs=0.1))


@pytest.mark.parametrize(
    ("typed", "message"),
    [("A100", "several sizes"), ("RTX 4900", "not known"), ("4060", "not known"), ("", "not known"), ("0", "no card")],
)
def test_a_card_that_is_in_doubt_is_refused(typed, message):
    with pytest.raises(Refusal, match=message):
        card_named(typed)


@pytest.mark.parametrize(("card", "flags"), [("A30", "auto --quantize none"), ("RTX 4090", "auto"), ("B200", "auto")])
def test_fp8_attention_on_another_card_is_refused_with_what_runs_there(capsys, card, flags):
    status, _, said = call(capsys, "fit", "--preset", "wan_sparse", "--card", card)
    assert (status, f"Use --attention_provider {flags}." in said) == (2, True)
    assert fit(capsys, f"--preset wan_sparse --card '{card}' --attention_provider {flags}")["footprint_bytes"]


@pytest.mark.parametrize("preset", ["wan_14b_24gb", "wan_i2v_24gb", "wan_a14b_24gb"])
def test_a_streamed_preset_fits_its_card_and_states_the_host_memory_that_fit_finds(capsys, preset):
    found = fit(capsys, f"--preset {preset} --card 24GB")
    assert (found["fits"], found["losses"]) == (True, [])
    assert f"{math.ceil(found['host_bytes'] / GIB)} GiB on the host" in load_preset(preset).description
