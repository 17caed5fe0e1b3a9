"""Any program as a run, with the real supervisor."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers.utils import export_to_video
from msgspec.structs import replace

import vidbench
from runner import events
from runner.engines.program import free_port
from runner.engines.readers import read_timings
from runner.preflight.command import command_words
from runner.preflight.planning import preflight
from runner.preflight.schedule import schedule
from runner.preflight.suites import load_suite
from runner.results.analysis.entry import changed_code
from runner.results.analysis.figures import seconds_by_phase
from runner.results.reports.exports.formats import FORMATS
from runner.results.reports.run_report import run_report
from runner.results.store.folders import open_run
from runner.supervisor.run import supervise
from tests.support.checkpoints import WORKLOAD, plain_diffusers
from tests.support.journals import MEMORY, compared, gpu_sample, stored_run
from tests.support.machines import NO_GPU, with_gpus
from tests.support.program import is_gone
from vidbench.errors import Refusal
from vidbench.home import SHIPPED_PRESETS
from vidbench.pipelines.noise import noise_fingerprint
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset

SHAPE = {"num_frames": 5, "height": 32, "width": 32, "num_inference_steps": 3}
HOSTILE = "a 'cat' $(touch pwned); {seed} \"x\"\n--flag"
OWN_LOOP = """
import vidbench
for _ in range(2):
    with vidbench.measure() as run:
        for _ in range(%d):
            time.sleep(0.01)
            run.step()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(code, arguments="", machine=NO_GPU, observe=lambda *_: None, program="python", **settings):
        Path("sibling.py").touch()
        Path("gen.py").write_text(f"import json, os, shutil, subprocess, sys, time, sibling\n{code}")
        given = SHAPE | {"command": f"{program} gen.py {arguments}", "repeats": 1} | settings
        return supervise(preflight(load_preset("wan_stock"), given, machine), observe)

    return start


def with_a_video(run, frames=5, **settings):
    export_to_video([np.full((32, 32, 3), 0.5, np.float32)] * frames, "made.mp4", macro_block_size=2)
    code = "print(json.dumps([sys.argv[2:], os.environ['CUDA_VISIBLE_DEVICES']])); shutil.copy('made.mp4', sys.argv[1])"
    return run(code, "{output} --prompt={prompt} {gpus} '{\"a\": 1}'", **settings)


def test_an_untouched_program_gives_its_wall_time_and_video_and_its_prompt_stays_text(run):
    result = with_a_video(run, prompt=HOSTILE, repeats=2, machine=with_gpus(4), command_gpus=2, gpus=(1, 3))
    assert (result.status, result.check.verdict, result.labels) == ("ok", "unchecked", ["includes loading"])
    assert (len(result.repeat_s["total"]), result.step_ms, result.hardware) == (2, [], "2× H100")
    printed = json.loads(Path(result.folder, "run.log").read_text().splitlines()[0])
    assert (printed, Path("pwned").exists()) == ([[f"--prompt={HOSTILE}", "2", '{"a": 1}'], "1,3"], False)
    assert np.load(Path(result.folder, "frames.npy")).shape == (5, 32, 32, 3)
    assert "only one of the two times includes loading" in FORMATS["md"](compared(stored_run(**SHAPE), result))


def test_the_videos_of_untouched_programs_are_compared_only_if_their_noise_is_declared_the_same(run):
    unknown, first, second = (with_a_video(run, command_same_noise=same) for same in (False, True, True))
    assert "noise is unknown" in compared(first, unknown).rows[1].fidelity.note
    found = compared(first, second).rows[1]
    assert (found.fidelity.psnr_db, "compression" in found.fidelity.note, found.speedup.basis) == (
        np.inf,
        True,
        "total",
    )


def test_a_loop_of_ones_own_under_torchrun_shows_its_steps_while_it_runs(run):
    """The program goes on only once its steps have been seen."""
    code = OWN_LOOP % 3 + "while not os.path.exists('seen'): time.sleep(0.05)"
    torchrun = "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-conf store_type=file --rdzv-endpoint {folder}/r"

    def observe(event, _):
        if isinstance(event, events.StepEnded):
            Path("seen").touch()

    result = run(code, program=f"{torchrun} --local-addr 127.0.0.1", observe=observe, repeats=2)
    assert (result.status, result.labels, list(map(len, result.step_ms))) == ("ok", [], [3, 3])
    assert result.total_s >= result.denoise_s >= 0.03


def test_a_plain_diffusers_script_gives_its_phases_its_noise_and_its_frames(checkpoint, tmp_path):
    script = shlex.quote(str(shutil.copy(Path(__file__).parents[1] / "support" / "own_script.py", tmp_path)))
    given = {"command": f"python {script} {{model_id}} {{prompt}} {{negative_prompt}} {{seed}}", "repeats": 1}
    result = supervise(
        preflight(load_preset("wan_stock"), WORKLOAD | given | {"model_id": str(checkpoint("wan"))}, NO_GPU)
    )
    assert (result.status, len(result.step_ms[0])) == ("ok", 3), result.error
    assert result.encode_s + result.denoise_s + result.decode_s == pytest.approx(result.total_s)
    expected = np.round(255 * plain_diffusers(checkpoint("wan"), output_type="pt")[0].transpose(0, 2, 3, 1))
    assert np.abs(np.load(Path(result.folder, "frames.npy")) - expected).max() <= 1
    assert open_run(Path(result.folder)).facts.noise == noise_fingerprint(initial_noise())


def initial_noise():
    return torch.randn(1, 16, 3, 6, 10, generator=torch.Generator().manual_seed(WORKLOAD["seed"])).flatten()[-256:]


CHILD = "print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid, flush=True)\n"


@pytest.mark.parametrize(
    ("code", "settings", "status", "message"),
    [
        ("", {}, "ok", ""),
        ("raise ValueError('no such layer')", {}, "failed", "exited with status 1. ValueError: no such layer"),
        ("os.kill(os.getpid(), 9)", {}, "failed", "killed by SIGKILL"),
        ("time.sleep(600)", {"timeout": 5.0}, "failed", "hung"),
        (OWN_LOOP % 2, {}, "failed", "made 2 steps, and the settings say 3"),
        ("", {"command_timings": "sglang"}, "failed", "--perf-dump-path {timings}"),
    ],
    ids=["ends", "raises", "is killed", "hangs", "does less", "writes no timings"],
)
def test_however_it_ends_the_cause_is_named_and_no_child_is_left(run, code, settings, status, message):
    result = run(CHILD + code, **settings)
    assert (result.status, message in (result.error.message if result.error else "")) == (status, True), result.error
    assert is_gone(int(Path(result.folder, "run.log").read_text().split()[0]))


def test_the_peak_of_a_whole_pass_is_not_taken_for_that_of_denoising(run):
    """A stand-in for torch on a GPU."""
    cuda = """
from unittest.mock import Mock
sys.modules["torch"] = torch = Mock()
torch.cuda.Event().elapsed_time.return_value = 10.0
torch.cuda.max_memory_allocated.return_value = torch.cuda.max_memory_reserved.return_value = 4096
"""
    result = run(cuda + OWN_LOOP % 3, repeats=2)
    assert (result.peak_memory_bytes, result.peak_denoise_memory_bytes) == (4096, None), result.error


def test_a_comparison_says_nothing_of_techniques_and_versions_that_it_cannot_see_in_a_command(run):
    result, stock, fused = run("", machine=with_gpus()), stored_run(**SHAPE), stored_run(**SHAPE, fuse_qkv=True)
    rows = {name: values for name, *values in compared(stock, fused, result).differences().rows}
    assert (rows["fuse_qkv"], rows.keys() & {"compile_mode", "check", "cuda"}) == (["false", "true", "–"], set())
    assert result.version_of["torch"] == torch.__version__


def test_a_changed_script_is_other_code(run):
    assert changed_code(run("pass"), run("pass  # faster")) == ["gen.py"]


@pytest.mark.parametrize(("timed_by", "joules"), [("measure", 700 * 6), ("clock", 400 * 6), ("xdit", None)])
def test_energy_is_of_the_time_that_was_measured_and_the_footprint_is_what_the_card_gained(timed_by, joules):
    """A stand-in for NVML, on a card that had 1 GiB in use. The program loads for half of its time."""
    readings = [(1, 100, 1), (3, 100, 20), (8, 700, 31), (10, 700, 31)]
    extra = [replace(gpu_sample(0), at=at, power_w=w, memory_used_bytes=gib * 2**30) for at, w, gib in readings]
    extra += [
        events.PhaseEnded(0, "pass", 0, 6, MEMORY, at=12),
        events.PhaseEnded(0, "program", None, 12, MEMORY, at=12),
    ]
    result = stored_run(step_ms=[1], command="python gen.py", extra=[events.Observed({"timed_by": timed_by}), *extra])
    [record] = json.loads(FORMATS["json"](compared(result)))["rows"]
    assert (record["energy_j"], record["footprint_gib"]) == (joules, 30)
    [gpus] = [section for section in run_report(result).sections if section.title.startswith("GPUs")]
    assert ("loading included" in gpus.title, result.gpus[0].mean_power_w) == (
        (False, 700) if timed_by == "measure" else (True, 400)
    )


def test_a_video_of_another_shape_fails_the_run(run):
    assert "9 × 32 × 32, and the settings say 5 × 32 × 32" in with_a_video(run, frames=9).error.message


def test_an_engines_own_timings_exclude_loading_and_compare_with_a_whole_run(run):
    code = "open(sys.argv[1] + '/timings.json', 'w').write('[1.65, 1.65, 1.65]')"
    result = run(code, "{folder}", with_gpus(), command_timings="xdit", repeats=3)
    assert compared(stored_run(**SHAPE), result).rows[1].speedup.ratio == pytest.approx(2)
    assert seconds_by_phase(compared(result).entries[0]) == {"encode": 0, "denoise": 0, "decode": 0, "unsplit": 1.65}
    assert "no time for denoising alone" in compared(stored_run(**SHAPE, scope="denoise"), result).rows[1].speedup.note


def test_the_readers_of_sglang_and_lightx2v(tmp_path):
    stages = {"InputValidationStage": 1, "TextEncodingStage": 100, "WanS2VBeforeDenoisingStage": 7}
    stages |= {"LTX2AVDenoisingStage": 350, "LTX2UpsampleStage": 9, "LTX2RefinementStage": 250}
    stages |= {"SanaWMRefinerDecodingStage": 150, "Kandinsky6SRDecodeStage": 50}
    dump = {"total_duration_ms": 950, "steps": [{"name": name, "duration_ms": ms} for name, ms in stages.items()]}
    dump["denoise_steps_ms"] = [{"step": 0, "duration_ms": 300}, 300]
    (tmp_path / "timings.json").write_text(json.dumps(dump))
    costs = [
        ("Run Dit every step", 9),
        ("Warmup", 9),
        ("Run Encoders", 0.1),
        *[("Run Dit every step", 0.3)] * 2,
        ("Run VAE Decoder", 0.2),
        ("RUN pipeline", 0.95),
    ]
    lines = [
        f"INFO - [Profile] Rank {rank} - Level1_Log {name} cost {s:.6f} seconds" for name, s in costs for rank in (0, 1)
    ]
    for engine in ("sglang", "lightx2v"):
        [timing] = read_timings(engine, tmp_path, lines)
        assert (timing.seconds, timing.step_ms) == (
            {"pass": 0.95, "encode": 0.1, "denoise": 0.6, "decode": 0.2},
            [300] * 2,
        )
    with pytest.raises(Refusal, match="not those of xdit"):
        read_timings("xdit", tmp_path, [])


@pytest.mark.parametrize(
    "command",
    [
        """sh -c 'echo "{prompt}"'""",
        "/bin/bash -o pipefail -lc 'gen ${negative_prompt}'",
        "srun -n 1 docker run image bash -c -- 'gen {image}'",
        """{python} -W ignore -c 'print("{prompt}")'""",
        """python3.12 '-cprint("{model_id}")'""",
        """perl -e 'print 1;' -e 'print "{prompt}"'""",
        """node --eval='say("{prompt}")'""",
        "ssh host gen --prompt {prompt}",
        "env -S 'gen {prompt}'",
        "env A=1 {prompt}",
        "sbatch --wrap 'gen {prompt}'",
    ],
)
def test_text_is_never_put_where_it_would_run_as_code(command):
    with pytest.raises(Refusal, match=r"\$VIDBENCH_(NEGATIVE_)?(PROMPT|IMAGE|MODEL_ID)"):
        preflight(load_preset("wan_stock"), {"command": command}, NO_GPU)


@pytest.mark.parametrize(
    "command",
    [
        """sh -c 'printf "%s\\n" "${VIDBENCH_PROMPT}" {seed}'""",
        """sh -c 'printf "%s\\n" "$1" $VIDBENCH_SEED' gen {prompt}""",
        """python -c 'import sys; print(*sys.argv[2:], sep="\\n")' -c {prompt} {seed}""",
    ],
)
def test_a_prompt_reaches_a_script_as_text(run, command):
    result = run("", command=command, prompt=HOSTILE, seed=7)
    assert (Path(result.folder, "run.log").read_text(), Path("pwned").exists()) == (f"{HOSTILE}\n7\n", False)


def test_a_long_log_keeps_its_start_and_its_end_and_the_commands_error(run):
    code = "for at in range(300_000): print(f'{at:099}')\nraise ValueError('at the end')"
    result = run(code)
    log = Path(result.folder, "run.log").read_text()
    start, left_out, end = re.split(r"\[vidbench left out ([\d,]+) bytes of output here.\]\n", log)
    kept = [[int(line) for line in part.splitlines() if line.isdigit()] for part in (start, end)]
    assert (kept[0], kept[1]) == (list(range(len(kept[0]))), list(range(300_000 - len(kept[1]), 300_000)))
    assert int(left_out.replace(",", "")) == 100 * (300_000 - sum(map(len, kept)))
    assert (19.9 < len(log) / 2**20 < 20.1, result.error.message.endswith("ValueError: at the end")) == (True, True)


def words_of(peer, folder, **settings):
    preset = load_preset(str(SHIPPED_PRESETS / "peers" / f"{peer}.toml"))
    actual = preflight(preset, {"python": "", "command": "true"}, NO_GPU).actual
    return command_words(replace(actual, command=merge(preset.layers)["command"], **settings), folder, free_port())


@pytest.mark.parametrize("peer", ["sglang", "lightx2v", "xdit", "xdit_fastest"])
def test_a_peers_command_has_the_whole_workload(peer, tmp_path):
    workload = {"prompt": "a fox", "negative_prompt": "dull", "guidance_scale": 3.25, "seed": 9871, "height": 4416}
    workload |= {"width": 5536, "num_frames": 6673, "num_inference_steps": 777}
    line = " ".join(words_of(peer, tmp_path, **workload))
    assert [value for value in workload.values() if str(value) not in line] == []


def test_two_runs_of_xdit_do_not_meet_on_a_port(tmp_path):
    def port():
        words = words_of("xdit", tmp_path)
        return int(words[words.index("--master_port") + 1])

    with socket.create_server(("127.0.0.1", first := port())):
        assert port() != first


def test_lightx2v_is_given_its_configuration_as_a_file(tmp_path):
    """A stand-in for the engine."""
    (tmp_path / "lightx2v").mkdir()
    (tmp_path / "lightx2v" / "infer.py").write_text("import sys; print(sys.argv[1], open(sys.argv[-1]).read())")
    words = words_of("lightx2v", tmp_path, num_inference_steps=7)
    first, _, config = subprocess.check_output([sys.executable, *words[1:]], cwd=tmp_path, text=True).partition(" ")
    assert (first, json.loads(config)["infer_steps"]) == ("--model_cls", 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "python gen.py {promt}"}, "Did you mean prompt"),
        ({"command": "python gen.py | tee log"}, "without a shell"),
        ({"command": "A=1 python gen.py"}, "variables in env"),
        ({"command": "python 'gen.py"}, "no closing quotation"),
        ({"command": "no-such-engine"}, "no such program"),
        ({"command": "python gen.py", "fuse_qkv": True}, "would do nothing while command"),
        ({"command_timings": "xdit"}, "would do nothing while command"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(Refusal, match=message):
        preflight(load_preset("wan_stock"), settings, NO_GPU)


def test_outside_a_run_measure_does_nothing():
    with vidbench.measure(object()) as outside:
        assert outside.step() is None


def test_the_peers_suite_skips_those_without_an_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    planned = schedule(load_suite("peers").members({}), with_gpus(installed=["flash_attn_interface"]))
    assert [plan.preset for plan in planned.plans] == ["wan_stock", "wan_fast", "wan_sparse", "wan_fastest"]
    assert [one.name for one in planned.skipped if "peers" in one.reason] == [
        *("xdit", "cache_dit", "xdit_fastest", "cache_dit_fastest")
    ]
