import pytest

from runner.preflight.planning import preflight
from runner.preflight.schedule import schedule
from runner.preflight.suites import load_suite, suite_files
from tests.support.machines import NO_GPU, with_gpus
from vidbench.errors import Refusal
from vidbench.settings.presets import load_preset

SWEEP = 'presets = ["wan_eager", "wan_stock"]\nbaseline = "wan_stock"\n[matrix]\nnum_frames = [49, 81]\nrepeats = 2\n'


def suite_of(tmp_path, text):
    (tmp_path / "mine.toml").write_bytes(text.encode())
    return load_suite(str(tmp_path / "mine.toml"))


@pytest.mark.parametrize("name", [name for name in suite_files() if name != "peers"])
def test_a_shipped_suite_starts_with_stock_and_runs_whole_at_the_tiny_size(name):
    planned = schedule(load_suite(name).members({}), NO_GPU)
    assert (planned.plans[0].preset, planned.skipped) == (f"{name.removesuffix('_ladder')}_stock", [])


def test_the_ladder_adds_one_technique_at_a_time_and_passes_through_the_fast_presets():
    machine = with_gpus(installed=["flash_attn_interface"])
    plans = schedule(load_suite("wan_ladder").members({}), machine).plans
    fast, fp8 = (preflight(load_preset(name), {}, machine).asked for name in ("wan_fast", "wan_fp8"))
    assert (plans[-3].asked, plans[-1].asked) == (fast, fp8)
    assert [plan.name for plan in plans[:3]] == [
        "wan_stock",
        "wan_ladder +scalar_timestep",
        "wan_ladder +guidance=batched",
    ]
    assert plans[2].command == "python -m runner --preset wan_stock --scalar_timestep true --guidance batched"


def test_a_flag_takes_out_the_rungs_that_it_undoes():
    names = [member.variant for member in load_suite("wan_ladder").members({"scope": "denoise", "fuse_qkv": False})]
    assert ("+quantize=fp8" in names, {"+fuse_qkv", "+vae_fuse", "+vae_dtype=float16"} & set(names)) == (True, set())


def test_a_matrix_crosses_the_presets_with_the_baseline_first(tmp_path):
    members = suite_of(tmp_path, SWEEP).members({"seed": 1})
    assert [member.name for member in members] == [
        f"{preset} num_frames={frames}" for frames in (49, 81) for preset in ("wan_stock", "wan_eager")
    ]
    assert members[-1].overrides == {"num_frames": 81, "repeats": 2, "seed": 1}


def test_a_flag_replaces_its_row_of_the_matrix(tmp_path):
    assert [member.name for member in suite_of(tmp_path, SWEEP).members({"num_frames": 5})] == [
        "wan_stock",
        "wan_eager",
    ]


def test_a_suite_as_people_type_it_reads_like_the_clean_one(tmp_path):
    typed = "\ufeff" + SWEEP.upper().replace("_", "-").replace("49", '"49"').replace("\n", "\r\n")
    assert suite_of(tmp_path, typed) == suite_of(tmp_path, SWEEP)


def test_rounds_interleave_and_share_a_group_and_what_cannot_run_is_skipped():
    planned = schedule(load_suite("vace").members({}) + load_suite("hunyuan").members({})[:1], with_gpus(1), rounds=2)
    assert [(plan.preset, plan.seat.slot, plan.seat.round) for plan in planned.plans] == [
        (preset, slot, round_index)
        for round_index in (0, 1)
        for slot, preset in enumerate(("vace_stock", "hunyuan_stock"))
    ]
    assert len({plan.seat.group for plan in planned.plans} - {None}) == 1
    assert [(one.name, "need 2 GPUs" in one.reason) for one in planned.skipped] == [
        ("vace_ulysses2", True),
        ("vace_ring2", True),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("presets = []", "must be a list of names"),
        ("presets = ['wan_stok']", "Did you mean wan_stock?"),
        ("preset = ['wan_stock']", "Did you mean presets?"),
        ("presets = ['wan_stock']\nheight = 64", "Settings go under [matrix]"),
        ("presets = ['wan_stock']\n[matrix]\nheight = []", "height has no values"),
        ("presets = ['wan_stock']\n[matrix]\nheight = [64, 'tall']", "height cannot be 'tall'"),
        (f"presets = ['wan_stock']\n[matrix]\nseed = {list(range(40))}\nfps = {list(range(1, 41))}", "1,600 runs"),
    ],
)
def test_a_bad_suite_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    with pytest.raises(Refusal, match=r"mine\.toml") as refusal:
        suite_of(tmp_path, text)
    assert cause in str(refusal.value)
