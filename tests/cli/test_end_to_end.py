"""Whole runs: the real program, torchrun, socket and pipeline."""

import json
from pathlib import Path

import imageio
import numpy as np
import pytest

from runner.results.journal import JournalReader
from runner.results.summarize import summarize
from tests.support.checkpoints import WORKLOAD, plain_diffusers, relative_error
from tests.support.program import call, finish, start

CONTRACT = (
    "format id preset folder status settings effective world_size step_ms median_step_ms compile_s denoise_s total_s "
    "peak_memory_bytes recompiles check warnings error environment"
)


def test_wan_ulysses4_runs_on_four_ranks(capsys, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    status, [result], progress = finish(start("--preset", "wan_ulysses4", "--tiny", "--json"))
    assert (status, result["status"], result["world_size"]) == (0, "ok", 4)
    assert "tiny size" in progress.splitlines()[0]
    assert "ms/step" in progress
    assert set(CONTRACT.split()) <= result.keys()
    assert [len(steps) for steps in result["step_ms"]] == [4, 4, 4]
    assert {phase["rank"] for phase in result["phases"] if phase["host_bytes"]} == {0, 1, 2, 3}
    assert result["total_s"] > result["denoise_s"] > 0
    assert result["peak_memory_bytes"] is None
    assert result["effective"]["substituted"] == [{"setting": "tf32", "asked": True, "used": False}]
    assert result["environment"]["variables"]["NCCL_P2P_DISABLE"] == "1"

    folder = Path(result["folder"])
    assert not [path for path in folder.iterdir() if b"hf_private" in path.read_bytes()]
    assert json.loads((folder / "result.json").read_text()) == result
    assert json.loads(call(capsys, "show", "wan_ulysses4", "--json")[1]) == result
    reader = JournalReader(folder)
    reader.catch_up()
    assert summarize(reader.state, folder).step_ms == result["step_ms"]
    rerun = json.loads(call(capsys, "--preset", folder / "settings.toml", "--dry-run", "--json")[1])
    assert rerun["settings"] == result["settings"]


def test_a_checkpoint_turns_a_prompt_into_the_video_of_plain_diffusers(checkpoint, tmp_path):
    flags = [word for name, value in WORKLOAD.items() for word in (f"--{name}", value)]
    copy = tmp_path / "my videos" / "fox.mp4"
    status, [result], _ = finish(
        start(
            "--model-id", checkpoint("wan"), *flags, "--device=cpu", "--dtype=float32", "--output_file", copy, "--json"
        )
    )
    assert (status, result["labels"]) == (0, [])
    folder = Path(result["folder"])
    assert relative_error(np.load(folder / "latents.npy"), plain_diffusers(checkpoint("wan"))) < 1e-4
    assert copy.read_bytes() == (folder / "video.mp4").read_bytes()
    with imageio.get_reader(copy) as video:
        frames, rate = np.stack(list(video.iter_data())), video.get_meta_data()["fps"]
    expected = plain_diffusers(checkpoint("wan"), output_type="pt")[0]
    assert (frames.shape, rate) == ((9, 48, 80, 3), 24)
    assert frames.mean(axis=(1, 2)) / 255 == pytest.approx(expected.mean(axis=(2, 3)), abs=0.02)
