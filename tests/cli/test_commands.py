import json
import os
import tomllib

import pytest

from tests.support.journals import stored_run
from tests.support.machines import with_gpus
from tests.support.program import call, finish, start
from vidbench.settings.presets import preset_files


def dry_run(capsys, *flags):
    status, output, _ = call(capsys, "--tiny", "--dry-run", "--json", *flags)
    assert status == 0
    return json.loads(output)["settings"]


def test_a_dry_run_prints_a_preset_and_the_command_and_starts_nothing(capsys, home):
    status, output, _ = call(capsys, "--preset", "wan_unified4", "--tiny", "--dry-run")
    assert (status, tomllib.loads(output)["ring_degree"]) == (0, 2)
    assert "torch.distributed.run --nnodes 1 --nproc-per-node 4" in output
    assert not (home / "runs").exists()


def test_flags_in_every_spelling(capsys):
    settings = dry_run(
        capsys,
        "--preset=wan_eager",
        "--num-frames",
        5,
        "--no-fuse-qkv",
        "--scalar_timestep",
        "false",
        "--disable_tf32",
        "--enable_cudagraph",
        "--enable_profiling",
        "--enable_fp32_rope",
        "--env",
        "A=b c",
        "--env",
        "D=e",
    )
    changed = ("num_frames", "fuse_qkv", "scalar_timestep", "tf32", "cudagraph", "profile", "env")
    assert [settings[name] for name in changed] == [5, False, False, False, True, True, {"A": "b c", "D": "e"}]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--preset", "wan_stok"], "Did you mean wan_stock?"),
        (["--num_frame", "9"], "Did you mean --num_frames?"),
        (["--repeats", "many"], "repeats cannot be 'many'"),
        (["--height"], "expected one argument"),
        (["wan_stock"], "--preset wan_stock"),
        (["--prompt", "caf\udce9"], "not UTF-8"),
        (["show", "nothing"], "no run 'nothing'"),
        (["--preset", "wan_stock", "--preset", "wan_fats"], "Did you mean wan_fast?"),
        (["--suite", "cogvideo"], "Did you mean cogvideox?"),
        (["--rounds", "0"], "1 or more"),
        (["--rounds", "5000"], "limit of 1,000"),
        (["--num_inference_steps", "10001"], "<= 10000"),
        (["--ring_degree", "16", "--ulysses_degree", "8"], "limit of 64 ranks"),
        (["--nnodes", "2"], "needs this machine's --node_rank"),
        (["--nnodes", "2", "--node_rank", "2"], "from 0 to 1"),
        (["--nnodes", "2", "--node_rank", "0", "--rdzv_endpoint", "a b"], "takes HOST:PORT"),
        (["--nnodes", "2", "--node_rank", "0", "--rdzv_endpoint", "localhost"], "cannot be spread evenly"),
    ],
)
def test_a_refusal_is_one_line_and_status_2(capsys, words, message):
    status, output, errors = call(capsys, *words)
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert message in errors


def test_presets_lists_a_broken_file_among_the_others(capsys, home):
    (home / "presets").mkdir()
    (home / "presets" / "broken.toml").write_text("hieght = 1")
    entries = {entry["name"]: entry for entry in map(json.loads, call(capsys, "presets", "--json")[1].splitlines())}
    assert entries.keys() == preset_files().keys()
    assert entries["wan_stock"]["runnable"]
    assert "Did you mean height?" in entries["broken"]["reason"]


def test_runs_show_and_compare(capsys, tmp_path):
    slow, fast = stored_run(step_ms=[900.0] * 3), stored_run("wan_fast", step_ms=[300.0] * 3)
    assert [json.loads(line)["id"] for line in call(capsys, "runs", "--json")[1].splitlines()] == [fast.id, slow.id]
    assert fast.id in call(capsys, "runs")[1]
    assert "wan_fast: ok" in call(capsys, "show", fast.id)[1]
    assert "| wan_fast ★ | 2.00×" in call(capsys, "compare", "wan_stock", "wan_fast")[1]
    assert call(capsys, "compare", slow.folder, fast.id, "--output", tmp_path / "out.md")[:2] == (0, "")
    assert "| wan_fast ★ | 2.00×" in (tmp_path / "out.md").read_text()


def test_a_suite_of_which_nothing_can_run_says_why_for_each(capsys):
    status, _, errors = call(capsys, "--suite", "hunyuan", "--tiny", "--height", 50)
    assert (status, errors.count("Use 48 or 64")) == (2, 2)


def test_doctor_says_what_works_and_how_to_get_the_rest(capsys, monkeypatch):
    monkeypatch.setattr("runner.preflight.machine.hub_kernel_problem", lambda _: "offline")
    monkeypatch.setattr("runner.cli.doctor.probe_machine", lambda anew: with_gpus(2, installed=["flash_attn"]))
    found = json.loads(call(capsys, "doctor", "--json")[1])
    assert [device["uuid"] for device in found["devices"]] == ["uuid-0", "uuid-1"]
    assert [one["provider"] for one in found["kernels"] if one["usable"]] == ["sdpa", "cudnn", "flex", "triton", "fa2"]
    assert "pip install --pre flash-attn-4" in call(capsys, "doctor")[1]


def test_any_script_is_printed_in_an_ascii_locale(tmp_path):
    (tmp_path / "fox.toml").write_text("prompt = '雪の中の狐'", encoding="utf-8")
    process = start(
        "--preset",
        tmp_path / "fox.toml",
        "--tiny",
        "--dry-run",
        "--json",
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert finish(process)[1][0]["settings"]["prompt"] == "雪の中の狐"
