import msgspec
import pytest
from msgspec.structs import replace
from PIL import Image

from runner.preflight.machine import Machine, Origin
from runner.preflight.planning import preflight
from tests.support.group import plan_for
from tests.support.journals import stored_run
from tests.support.machines import NO_GPU, with_gpus
from tests.support.program import call
from vidbench.errors import Refusal
from vidbench.home import SHIPPED_PRESETS
from vidbench.settings.hardware import Gpu
from vidbench.settings.presets import load_preset, toml_files
from vidbench.settings.values import parse_values
from vidbench.techniques import changes_decoder

H100 = with_gpus(installed=["flash_attn_interface"])
A100 = with_gpus(name="A100", capability=(8, 0))
INTEL = Machine(accelerator="xpu", gpus=(Gpu("Intel Max 1550", "a", 2**36), Gpu("Intel Max 1550", "b", 2**36)))
UNLIKE = Machine(
    accelerator="cuda", gpus=(Gpu("H100", "a", 2**36, (9, 0), 132), Gpu("H100 PCIe", "b", 2**36, (9, 0), 114))
)


def with_sage(version, **card):
    return replace(with_gpus(installed=["sageattention"], **card), versions={"sageattention": version})


@pytest.fixture(autouse=True)
def no_hub_kernel(monkeypatch):
    monkeypatch.setattr("runner.preflight.machine.hub_kernel_problem", lambda _: "offline")


def plan(preset="wan_stock", machine=H100, **settings):
    return preflight(load_preset(preset), parse_values(settings, "test"), machine)


def write_frames(path, count):
    first, *others = (Image.new("RGB", (8, 8), (20 * index, 0, 0)) for index in range(count))
    first.save(path, save_all=True, append_images=others)
    return str(path)


@pytest.mark.parametrize("name", [name for name in toml_files(SHIPPED_PRESETS) if not name.startswith("shapes")])
def test_every_shipped_preset_runs_tiny_without_a_gpu_and_in_full_with_enough(name, tmp_path):
    picture = {"image": write_frames(tmp_path / "start.png", 1)} if "i2v" in name else {}
    extras = dict.fromkeys(("torchvision", "cosmos_guardrail"), "1")
    equipped = replace(with_gpus(8, installed=["flash_attn_interface"]), versions=extras)
    tiny, full = plan(name, NO_GPU), plan(name, equipped, **picture)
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


def test_heads_of_64_get_the_triton_kernel_on_hopper_unless_fa3_has_their_dtype():
    machines = [with_gpus(installed=[build]) for build in ("fa3_fwd_interface", "flash_attn_interface")]
    assert [plan("cogvideox_fast", machine).actual.attention_provider for machine in machines] == ["triton", "fa3"]


def test_turning_a_feature_off_drops_the_options_it_inherited():
    assert not plan("wan_fast", guidance="stock").actual.share_first_attention
    assert not changes_decoder(plan("wan_fast", scope="denoise").actual)
    assert not plan("wan_fast", compile_mode="none").actual.compile_fullgraph
    assert plan("wan_eager", guidance_scale=1).actual.guidance == "stock"


@pytest.mark.parametrize(
    ("machine", "dtype", "provider", "module"),
    [
        (with_gpus(installed=["flash_attn_interface", "fa3_fwd_interface"]), "bf16", "fa3", "flash_attn_interface"),
        (with_gpus(installed=["fa3_fwd_interface", "flash_attn"]), "bf16", "fa3", "fa3_fwd_interface"),
        (with_gpus(installed=["fa3_fwd_interface", "flash_attn"]), "fp16", "cudnn", None),
        (with_gpus(capability=(8, 0), installed=["flash_attn"]), "fp16", "fa2", "flash_attn"),
        (with_gpus(capability=(10, 0), installed=["flash_attn_interface"]), "bf16", "cudnn", None),
        (with_gpus(capability=(10, 0), installed=["flash_attn.cute"]), "bf16", "fa4", "flash_attn.cute"),
        (with_gpus(capability=(7, 5)), "fp16", "sdpa", None),
        (H100, "fp32", "sdpa", None),
    ],
)
def test_auto_takes_the_best_kernel_that_works(machine, dtype, provider, module):
    chosen = plan("wan_flash", machine, dtype=dtype)
    assert (chosen.actual.attention_provider, chosen.kernel_module) == (provider, module)


def test_fa3_falls_back_on_the_hub(monkeypatch):
    monkeypatch.setattr("runner.preflight.machine.hub_kernel_problem", lambda _: None)
    assert plan(machine=with_gpus(), attention_provider="fa3").kernel_module == "kernels-community/flash-attn3"


@pytest.mark.parametrize(
    ("machine", "settings", "message"),
    [
        (H100, {"height": 720}, "Use 704 or 736"),
        (H100, {"num_frames": 48}, "Use 45 or 49"),
        (H100, {"ulysses_degree": 4}, "need 4 GPUs, and this machine has 1.*--placement projected.*--placement shared"),
        (H100, {"ulysses_degree": 32}, "this model has 24"),
        (H100, {"ring_degree": 2, "num_frames": 1, "height": 32, "width": 32}, "too few for 2 ranks"),
        (H100, {"gpus": "3"}, "no GPU 3"),
        (with_gpus(4), {"gpus": "1,1", "ring_degree": 2}, "2 different GPUs"),
        (H100, {"placement": "shared"}, "needs several ranks"),
        (H100, {"placement": "projected", "ring_degree": 2, "cudagraph": True}, "cannot record"),
        (with_sage("2.2.0"), {"attention_provider": "sage", "cudagraph": True}, "on the default stream"),
        (with_sage("2.2.0", capability=(10, 0)), {"attention_provider": "sage"}, "2 has no kernel for NVIDIA"),
        (UNLIKE, {"ring_degree": 2, "weights": "random"}, "draw different random weights"),
        (replace(H100, versions={"diffusers": "0.39.0"}), {}, "import diffusers 0.39.0, and vidbench needs 0.43"),
        (H100, {"cudagraph": True, "compile_mode": "max-autotune"}, "max-autotune-no-cudagraphs"),
        (H100, {"inductor_flags": True}, "would do nothing while compile_mode is none"),
        (H100, {"scope": "denoise", "output_file": "a.mp4"}, "would do nothing"),
        (H100, {"attention_provider": "fa2"}, "pip install flash-attn --no-build-isolation"),
        (H100, {"attention_provider": "fa3", "dtype": "float32"}, "no float32 kernel"),
        (with_gpus(installed=["fa3_fwd_interface"]), {"attention_provider": "fa3_original"}, "not installed"),
        (A100, {"attention_provider": "fa3"}, "needs a Hopper GPU, not A100"),
        (A100, {"quantize": "fp8"}, "Ada or newer"),
        (H100, {"quantize": "fp8", "dtype": "float16"}, "Use --dtype bfloat16"),
        (H100, {"quantize": "fp8", "layerwise_casting": True}, "in FP8 already"),
        (H100, {"attention_provider": "fa3_fp8", "dtype": "float16"}, "no float16 kernel"),
        (H100, {"share_first_attention": True}, "would do nothing while guidance is stock"),
        (H100, {"vae_fuse": True, "vae_compile": True}, "two ways"),
        (H100, {"preset": "hunyuan_stock", "vae_fuse": True}, "is for Wan's VAE"),
        (H100, {"plugin": "absent.py:go"}, "does not exist"),
        (H100, {"attention_provider": "absent.py:go"}, "kernel file .*absent.py does not exist"),
        (H100, {"attention_provider": "kernel.py"}, "file.py:function"),
        (H100, {"check_limit": 0.1}, "kernel or a plugin of your own"),
        (H100, {"python": "/no/such/python"}, "cannot be started"),
        (H100, {"python": "false"}, "does not answer as a Python would"),
        (INTEL, {"gpus": "auto"}, "needs CUDA"),
        (H100, {"plugin": "absent_module:go"}, "not installed"),
        (H100, {"env": "HF_TOKEN=abc"}, "looks like a secret"),
        (H100, {"model_id": "/no/such/folder"}, "model_index.json cannot be read"),
        (H100, {"preset": "hunyuan_stock", "cudagraph": True}, "branches on tensor values"),
        (
            H100,
            {"preset": "hunyuan_stock", "compile_mode": "default", "compile_scope": "model"},
            "--compile_scope blocks",
        ),
        (H100, {"preset": "cogvideox_stock", "num_frames": 45}, "Use 41 or 49"),
        (H100, {"trim_text": True}, "no masked padding"),
        (H100, {"preset": "wan_i2v"}, "Add --image"),
        (H100, {"preset": "wan_14b", "image": "a.png"}, "takes no image"),
        (H100, {"preset": "wan_eager", "image": "a.png"}, "--scalar_timestep false"),
        (H100, {"image": "absent.png"}, "cannot be read as a picture: No such file"),
        (H100, {"control_video": "a.mp4"}, "takes no control video"),
        (H100, {"preset": "vace_stock", "control_mask": "a.mp4"}, "Add --control_video"),
        (H100, {"preset": "vace_stock", "control_video": __file__}, "cannot be read as a video"),
        (H100, {"guidance_scale_2": 3}, "second transformer"),
        (H100, {"preset": "wan_a14b", "warmup_steps": 1}, "warms up only one"),
        (H100, {"offload": "block", "cudagraph": True}, "keeps their addresses"),
        (H100, {"shard_weights": True}, "needs several ranks"),
        (
            replace(with_gpus(capability=(8, 9)), versions={"torch": "2.11.0+cu130"}),
            {"quantize": "fp8", "cudagraph": True},
            "ignores the current stream",
        ),
        (H100, {"offload": "leaf", "compile_mode": "default"}, "nothing to compile"),
        (H100, {"offload": "model", "offload_stream": True}, "would do nothing while offload is model"),
        (H100, {"step_cache": "pyramid"}, "Use first_block or sea or taylorseer"),
        (H100, {"step_cache": "first_block", "ring_degree": 2, "placement": "projected"}, "skips by the data"),
        (H100, {"step_cache": "first_block", "scope": "forward"}, "repeats one input"),
        (H100, {"scope": "attention", "fuse_qkv": True}, "would do nothing while scope is attention"),
        (H100, {"attention_provider": "fa4"}, "flash-attn-4"),
        (INTEL, {"preset": "wan_eager"}, "on the XPU, and CUDA is needed"),
        (INTEL, {"ring_degree": 2}, "Use ulysses_degree"),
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


def test_an_xpu_is_a_device_like_any_other():
    actual = plan(machine=INTEL, ulysses_degree=2, attention_provider="auto", gpus="1,0").actual
    assert (actual.device, actual.size, actual.gpus, actual.attention_provider) == ("xpu", "full", (1, 0), "sdpa")


def test_a_short_control_video_is_refused_and_a_still_serves_every_frame(tmp_path):
    with pytest.raises(Refusal, match="has 5 frames, and num_frames is 9"):
        plan("vace_stock", NO_GPU, control_video=write_frames(tmp_path / "short.gif", 5))
    files = {
        "control_video": write_frames(tmp_path / "long.GIF", 12),
        "control_mask": write_frames(tmp_path / "m.png", 1),
    }
    assert plan("vace_stock", NO_GPU, **files).actual.control_mask == files["control_mask"]


def test_a_diagnosis_drops_the_presets_techniques_and_lists_the_kernels_here():
    diagnosis = plan("wan_ulysses4_compile", scope="attention")
    assert (diagnosis.actual.world_size, diagnosis.actual.compile_mode) == (1, "none")
    assert diagnosis.usable_kernels == dict.fromkeys(["cudnn", "flex", "triton"]) | dict.fromkeys(
        ["fa3", "fa3_fp8"], "flash_attn_interface"
    )


def test_a_data_dependent_cache_on_random_weights_is_called_meaningless():
    said = [" ".join(plan(step_cache="first_block", weights=weights).notices) for weights in ("random", "pretrained")]
    assert ["means nothing" in notices for notices in said] == [True, False]


@pytest.mark.parametrize(
    ("name", "family", "guidance"),
    [
        ("a14b", "wan", 5),
        ("i2v", "wan", 5),
        ("vace", "vace", 5),
        ("cogvideox", "cogvideox", 6),
        ("hunyuan", "hunyuan", 6),
    ],
)
def test_a_folder_finds_its_family_and_its_defaults(checkpoint, name, family, guidance):
    found = plan_for(H100, model_id=str(checkpoint(name)), weights="random")
    assert (found.model.family, found.actual.guidance_scale) == (family, guidance)


def test_an_unknown_pipeline_gets_only_the_options_that_need_no_family(checkpoint):
    mochi = {"model_id": str(checkpoint("mochi")), "height": 48, "width": 80}
    assert plan_for(H100, **mochi, compile_mode="default").actual.num_frames == 19
    for settings, message in (
        (mochi | {"fuse_qkv": True}, "needs a known model family"),
        (mochi | {"ulysses_degree": 2}, "declares no plan"),
        (mochi | {"size": "tiny"}, "no miniature"),
        ({"model_id": mochi["model_id"]}, "no default for height"),
    ):
        with pytest.raises(Refusal, match=message):
            plan_for(H100, **settings)


def test_what_only_some_builds_and_placements_rule_out_is_allowed_with_the_others():
    assert plan(machine=with_sage("1.0.6", capability=(10, 0)), attention_provider="sage", cudagraph=True)
    assert plan(machine=UNLIKE, ring_degree=2)
    assert plan(placement="shared", ring_degree=2, cudagraph=True)


@pytest.mark.parametrize(
    ("version", "origins", "word"),
    [
        ("0.43.2", {}, None),
        ("0.44.0", {}, "newer"),
        ("0.43.0.dev0", {}, "development branch"),
        ("0.43.0", {"diffusers": Origin(folder="/src")}, "development branch"),
    ],
)
def test_an_untested_diffusers_runs_with_a_notice_that_says_what_is_hidden(version, origins, word):
    machine = replace(H100, versions={"diffusers": version}, origins=origins)
    stock, flash = (" ".join(plan(name, machine).notices) for name in ("wan_stock", "wan_flash"))
    assert word in stock if word else stock == ""
    assert ["processors replace" in notices for notices in (stock, flash)] == [False, bool(word)]


def test_a_second_guidance_scale_without_guidance_is_said_to_do_nothing(capsys):
    runs = [stored_run("wan_a14b", guidance_scale=scale, guidance_scale_2=4) for scale in (1, 3)]
    for command in ("show", "compare"):
        shown = [call(capsys, command, run.id)[1] for run in runs]
        assert ["guidance_scale_2 = 4 changes nothing" in text for text in shown] == [True, False]


@pytest.mark.parametrize(
    ("preset", "asked", "made"),
    [("h3_fast", 1, 2), ("h3_fast", 0, 0), ("h3_stock", 1, 1), ("wan_fast", 1, 1), ("wan_sparse", 1, 2)],
)
def test_a_warm_up_reaches_every_kind_of_step_that_is_compiled(preset, asked, made):
    assert plan(preset, weights="random", scope="denoise", warmup_steps=asked).actual.warmup_steps == made
