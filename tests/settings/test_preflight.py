import msgspec
import pytest

from runner.errors import Refusal
from runner.settings.machine import Machine
from runner.settings.preflight import preflight
from runner.settings.presets import load_preset, preset_files
from runner.settings.values import parse_values
from tests.support.machines import NO_GPU, with_gpus

H100 = with_gpus(installed=["flash_attn_interface"])
A100 = with_gpus(name="A100", capability=(8, 0))


@pytest.fixture(autouse=True)
def no_hub_kernel(monkeypatch):
    monkeypatch.setattr("runner.settings.kernels.hub_kernel_problem", lambda: "offline")


def plan(preset="wan_stock", machine=H100, **settings):
    return preflight(load_preset(preset), parse_values(settings, "test"), machine)


@pytest.mark.parametrize("name", preset_files())
def test_every_shipped_preset_runs_tiny_without_a_gpu_and_in_full_with_enough(name):
    tiny, full = plan(name, NO_GPU), plan(name, with_gpus(8, installed=["flash_attn_interface"]))
    assert (tiny.actual.size, tiny.actual.weights, tiny.actual.dtype) == ("tiny", "random", "float32")
    assert (full.actual.size, full.actual.weights, full.substituted) == ("full", "pretrained", ())
    assert tiny.actual.world_size == full.actual.world_size == len(full.gpus)
    assert "tiny size" in tiny.notices[0]


def test_a_model_brings_its_published_shape():
    settings = plan("wan_14b").actual
    assert (settings.num_frames, settings.height, settings.width, settings.fps) == (81, 720, 1280, 16)


def test_the_tiny_size_lists_what_it_substitutes():
    tiny = plan("wan_cudagraph", NO_GPU)
    assert {change.setting: change.used for change in tiny.substituted} == {
        "attention_provider": "sdpa",
        "tf32": False,
        "cudagraph": False,
    }
    assert tiny.asked.cudagraph


def test_the_command_line_wins_over_the_miniature_and_the_saved_settings_rerun_it(tmp_path):
    first = plan("wan_ring2", NO_GPU, num_inference_steps=7, height=64, env="A=1")
    assert (first.actual.num_inference_steps, first.actual.height, first.actual.num_frames) == (7, 64, 9)
    (tmp_path / "settings.toml").write_bytes(msgspec.toml.encode(first.asked))
    assert plan(str(tmp_path / "settings.toml"), H100).actual == first.actual


def test_turning_a_feature_off_drops_the_options_it_inherited():
    assert not plan("wan_fast", compile_mode="none").actual.compile_fullgraph
    assert plan("wan_eager", guidance_scale=1).actual.guidance == "stock"


@pytest.mark.parametrize(
    ("machine", "dtype", "provider", "module"),
    [
        (with_gpus(installed=["flash_attn_interface", "fa3_fwd_interface"]), "bf16", "fa3", "flash_attn_interface"),
        (with_gpus(installed=["fa3_fwd_interface", "flash_attn"]), "bf16", "fa3", "fa3_fwd_interface"),
        (with_gpus(installed=["fa3_fwd_interface", "flash_attn"]), "fp16", "fa2", "flash_attn"),
        (with_gpus(capability=(10, 0), installed=["flash_attn_interface"]), "bf16", "cudnn", None),
        (with_gpus(capability=(7, 5)), "fp16", "sdpa", None),
        (H100, "fp32", "sdpa", None),
    ],
)
def test_auto_takes_the_best_kernel_that_works(machine, dtype, provider, module):
    chosen = plan("wan_flash", machine, dtype=dtype)
    assert (chosen.actual.attention_provider, chosen.kernel_module) == (provider, module)


def test_fa3_falls_back_on_the_hub(monkeypatch):
    monkeypatch.setattr("runner.settings.kernels.hub_kernel_problem", lambda: None)
    assert plan(machine=with_gpus(), attention_provider="fa3").kernel_module == "kernels-community/flash-attn3"


@pytest.mark.parametrize(
    ("machine", "settings", "message"),
    [
        (H100, {"height": 720}, "Use 704 or 736"),
        (H100, {"num_frames": 48}, "Use 45 or 49"),
        (H100, {"ulysses_degree": 4}, "need 4 GPUs, and this machine has 1.*--placement shared"),
        (H100, {"ulysses_degree": 32}, "this model has 24"),
        (H100, {"ring_degree": 2, "num_frames": 1, "height": 32, "width": 32}, "too few for 2 ranks"),
        (H100, {"gpus": "3"}, "no GPU 3"),
        (with_gpus(4), {"gpus": "1,1", "ring_degree": 2}, "2 different GPUs"),
        (H100, {"placement": "shared"}, "needs several ranks"),
        (H100, {"placement": "shared", "ring_degree": 2, "cudagraph": True}, "cannot record"),
        (H100, {"cudagraph": True, "compile_mode": "max-autotune"}, "max-autotune-no-cudagraphs"),
        (H100, {"inductor_flags": True}, "would do nothing while compile_mode is none"),
        (H100, {"scope": "denoise", "output_file": "a.mp4"}, "would do nothing"),
        (H100, {"attention_provider": "fa2"}, "pip install flash-attn"),
        (H100, {"attention_provider": "fa3", "dtype": "float32"}, "no float32 kernel"),
        (with_gpus(installed=["fa3_fwd_interface"]), {"attention_provider": "fa3_original"}, "not installed"),
        (A100, {"attention_provider": "fa3"}, "needs a Hopper GPU, not A100"),
        (H100, {"plugin": "absent.py:go"}, "does not exist"),
        (H100, {"plugin": "absent_module:go"}, "not installed"),
        (H100, {"env": "HF_TOKEN=abc"}, "looks like a secret"),
        (H100, {"model_id": "/no/such/folder"}, "model_index.json cannot be read"),
        (NO_GPU, {"size": "full", "cudagraph": True}, "CUDA is needed for cudagraph"),
        (NO_GPU, {"weights": "pretrained"}, "no pretrained weights"),
        (NO_GPU, {"device": "cuda"}, "no cuda device"),
        (Machine(unusable_gpu="the driver is too old"), {}, "the driver is too old.*--tiny"),
        (Machine(has_cpp_compiler=False), {"compile_mode": "default"}, "C\\+\\+ compiler"),
    ],
)
def test_refusals_name_the_cause(machine, settings, message):
    with pytest.raises(Refusal, match=message):
        plan(machine=machine, **settings)


def test_a_folder_is_never_swapped_for_a_miniature_and_has_its_own_shape_rule(checkpoint):
    found = plan(machine=NO_GPU, model_id=str(checkpoint("wan")), height=48)
    assert (found.actual.size, found.actual.weights, found.model.family) == ("full", "pretrained", "wan")
