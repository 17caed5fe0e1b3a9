"""Each family under each layout and technique that the CPU can run, against plain diffusers."""

from functools import cache

import numpy as np
import pytest

from runner import events
from tests.support.checkpoints import WORKLOAD, plain_diffusers, relative_error
from tests.support.plugins import plugin

TOLERANCE = 1e-4
FAMILIES = ("cogvideox", "cogvideox_rope", "ltx", "hunyuan", "vace", "i2v", "a14b")
TUNED = {"attention_provider": "sdpa", "fuse_qkv": True, "guidance": "batched"}
UNIFIED = {"ring_degree": 2, "ulysses_degree": 2}
COMPILED = TUNED | {"compile_mode": "default", "compile_fullgraph": True, "warmup_steps": 2}

# `sweep_options` crosses every family with every option.
EXACT = {
    **{f"{family}-pipeline": {"scope": "pipeline"} for family in FAMILIES if family != "hunyuan"},
    **{f"{family}-unified_tuned": TUNED | UNIFIED for family in ("cogvideox_rope", "ltx", "vace")},
    **{f"{family}-ulysses2_tuned": TUNED | {"ulysses_degree": 2} for family in ("cogvideox", "a14b")},
    **{f"{family}-ring2_tuned": TUNED | {"ring_degree": 2} for family in ("hunyuan", "i2v")},
    **{f"{family}-cfg2": {"guidance": "parallel"} for family in ("ltx", "a14b", "flf")},
    **{f"{family}-fused_under_stock": {"fuse_qkv": True} for family in ("cogvideox", "ltx", "i2v")},
    **{f"{family}-leaf_offload": {"offload": "leaf", "scope": "pipeline"} for family in ("cogvideox", "ltx", "i2v")},
    "cogvideox-cfg2_ulysses2": {"guidance": "parallel", "ulysses_degree": 2},
    **{f"{family}-traced": COMPILED for family in ("cogvideox", "a14b")},
    "ltx-traced_model": COMPILED | {"compile_scope": "model"},
    "hunyuan-trim": {"trim_text": True, "offload_encoders": True, "scope": "pipeline"},
    "hunyuan-trim_ulysses2": TUNED | {"trim_text": True, "ulysses_degree": 2},
    "hunyuan-trim_cfg2": {"trim_text": True, "guidance": "parallel"},
    "hunyuan-trim_traced": COMPILED | {"trim_text": True, "check": False},
    "a14b-model_offload": TUNED | {"offload": "model", "scope": "pipeline", "warmup_steps": 2},
    "vace-block_offload": TUNED | {"offload": "block"},
    "flf-tuned": TUNED | {"trim_context": True, "scope": "pipeline"},
    "second-tuned": TUNED | {"warmup_steps": 1},
    **{f"{name}-encoders_on_the_host": {"offload_encoders": True} for name in ("i2v", "mochi")},
    "vace-strips": {"vae_budget": "4MB", "scope": "pipeline"},
    "mochi-stock": {"scope": "pipeline"},
    "mochi-options": {"offload": "block", "vae_tiling": True, "vae_slicing": True, "scope": "pipeline"},
}
# The schedules of `taylorseer` and `pyramid` skip nothing in the first steps.
CACHES = {
    **{f"{family}-first_block": {"step_cache_threshold": 100} for family in ("wan", "cogvideox", "ltx", "hunyuan")},
    **{f"{family}-taylorseer": {} for family in ("wan", "vace", "cogvideox", "ltx")},
    **{f"{family}-pyramid": {} for family in ("cogvideox", "ltx")},
    "wan-sea": {"step_cache_threshold": 100},
}
LONG = {"num_inference_steps": 6}
CASES = {
    **EXACT,
    **{name: settings | LONG | {"step_cache": name.partition("-")[2]} for name, settings in CACHES.items()},
    **{f"{family}-forward": {"scope": "forward", "repeats": 2, "warmup_steps": 2} for family in ("ltx", "vace")},
    **{f"{family}-cast": {"layerwise_casting": True} for family in ("wan", "cogvideox", "ltx", "mochi")},
    **{f"{family}-diagnosis": {"scope": "attention"} for family in ("hunyuan", "ltx", "i2v", "cogvideox", "mochi")},
    "wan-from_image": {"image": "picture.png", "scope": "pipeline", "ulysses_degree": 2},
    "a14b-warmed": {"warmup_steps": 2, "check": False, "plugin": plugin("require_both_warmed")},
    "wan-warmed": {"warmup_steps": 2, "check": False, "plugin": plugin("require_solver_warmed")},
    "hunyuan-unguided": {"guidance_scale": 1},
    "variant-only": {"scope": "pipeline", "vae_channels_last": True},
    "flf-made_up": {"weights": "random", "image": "", "last_image": ""},
}


@pytest.fixture(scope="module")
def expected(checkpoint):
    return cache(lambda name, **changes: plain_diffusers(checkpoint(name.partition("-")[0]), **changes))


@pytest.mark.parametrize("name", EXACT)
def test_latents_match_plain_diffusers(outcomes, expected, name):
    assert relative_error(outcomes[name].latents, expected(name.partition("-")[0])) < TOLERANCE
    assert outcomes[name].check.verdict == ("passed" if EXACT[name].get("check", True) else "unchecked")


def test_wan_5b_with_an_image_is_image_to_video(outcomes, expected, checkpoint):
    from_image = expected("wan", image=str(checkpoint("wan") / "picture.png"))
    assert relative_error(outcomes["wan-from_image"].latents, from_image) < TOLERANCE
    assert relative_error(from_image, expected("wan")) > 0.1


def test_a_folder_with_only_a_variant_loads_that(outcomes, expected):
    assert relative_error(outcomes["variant-only"].latents, expected("wan")) < TOLERANCE
    assert outcomes["variant-only"].check.verdict == "passed"


def test_the_last_image_matters_and_can_be_made_up(outcomes, expected, checkpoint):
    ending_as_it_began = expected("flf", last_image=str(checkpoint("flf") / "picture.png"))
    assert relative_error(ending_as_it_began, expected("flf")) > 10 * TOLERANCE
    assert outcomes["flf-made_up"].check.verdict == "passed"


def test_the_control_video_matters(expected):
    assert relative_error(expected("vace", control_video=None, control_mask=None), expected("vace")) > 100 * TOLERANCE


def test_guidance_reaches_hunyuans_guider(outcomes, expected):
    assert relative_error(outcomes["hunyuan-unguided"].latents, expected("hunyuan", guidance_scale=1)) < TOLERANCE


def test_both_transformers_are_warmed_up_and_share_one_graph(outcomes):
    assert len(outcomes["a14b-warmed"].events(events.StepEnded)) == 2 + 3
    compiles = [event for event in outcomes["a14b-traced"].events(events.Compiled) if event.graphs]
    assert [event.phase for event in compiles] == ["warmup"]


def test_unipcs_solver_is_first_used_in_the_warm_up(outcomes):
    assert len(outcomes["wan-warmed"].events(events.StepEnded)) == 2 + 3


@pytest.mark.parametrize("name", CACHES)
def test_a_step_cache_changes_the_output_and_never_passes(outcomes, expected, name):
    assert relative_error(outcomes[name].latents, expected(name.partition("-")[0], **LONG)) > TOLERANCE
    assert np.isfinite(outcomes[name].latents).all()
    assert outcomes[name].check.verdict == "lossy"


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("-cast")])
def test_casting_is_lossy_within_its_limit(outcomes, name):
    output = outcomes[name].check.measures[0]
    assert (outcomes[name].check.verdict, TOLERANCE < output.error < output.limit) == ("lossy", True)


@pytest.mark.parametrize("name", ["ltx-forward", "vace-forward"])
def test_the_forward_scope_times_the_transformer_alone(outcomes, name):
    timed = [ended.phase for ended in outcomes[name].events(events.PhaseEnded) if ended.repeat is not None]
    assert (timed, len(outcomes[name].events(events.StepEnded))) == (["denoise"] * 2, 2 + 3 + 3)
    assert outcomes[name].check.verdict == "passed"


def test_the_flop_count_agrees_with_the_arithmetic_written_out(outcomes):
    batch, video, text, width, channels = 2, 45, 256, 80, 128
    products = video * (6 + 8) * width**2 + text * 2 * width**2
    attention = 2 * video * (video + text) * width
    outside_blocks = 2 * video * channels * width + text * (16 + width) * width + (256 + 7 * width) * width
    assert outcomes["ltx-forward"].facts["flops_per_step"] == 2 * batch * (2 * (products + attention) + outside_blocks)


def test_a_diagnosis_finds_hunyuans_padding_and_marks_what_changes_the_result(outcomes):
    [diagnosis] = outcomes["hunyuan-diagnosis"].events(events.Diagnosed)
    words = len(WORKLOAD["prompt"].split()) + 1
    assert [(one.padded, one.valid) for one in diagnosis.streams] == [(1000, [words]), (256, [0]), (729, [0])]
    [call] = diagnosis.calls
    assert (diagnosis.video_tokens, call.keys, call.valid_keys) == (45, 2030, [45 + words])
    assert (call.batch, call.heads, call.head_size, call.dtype) == (1, 5, 16, "float32")
    assert (call.stock, call.stock_mask_bytes) == ("dense mask", 2030**2)
    assert [(one.name, one.error > 0.01) for one in call.variants if not one.same_result] == [("no mask", True)]
    assert [one.ms > 0 for one in call.variants] == [True] * 5
    assert outcomes["hunyuan-diagnosis"].events(events.StepEnded) == []


def test_a_diagnosis_covers_masked_cross_attention_with_prompts_of_two_lengths(outcomes):
    [diagnosis] = outcomes["ltx-diagnosis"].events(events.Diagnosed)
    over_video, cross = diagnosis.calls
    assert (over_video.keys, over_video.stock, cross.stock, cross.valid_keys) == (
        45,
        "no mask",
        "key-only mask",
        [2, 13],
    )
    assert [one.name for call in diagnosis.calls for one in call.variants if not one.same_result] == ["no mask"]


@pytest.mark.parametrize(("family", "streams"), [("i2v", [512, 257]), ("cogvideox", [226]), ("mochi", [])])
def test_a_diagnosis_works_without_a_mask_and_without_a_family(outcomes, family, streams):
    [diagnosis] = outcomes[f"{family}-diagnosis"].events(events.Diagnosed)
    assert [one.padded for one in diagnosis.streams] == streams
    assert [one.same_result for one in diagnosis.calls[0].variants] == [True] * 5
    assert diagnosis.video_tokens in (None, diagnosis.calls[0].queries - (family == "cogvideox") * 226)
