"""Pipelines with sound, chunks, modular blocks or several passes a step, and those of no known family."""

from functools import cache

import imageio_ffmpeg
import numpy as np
import pytest
from scipy.io import wavfile

from runner import events
from tests.support.checkpoints import plain_diffusers, relative_error
from tests.support.kernels import kernel
from tests.support.plugins import plugin

WHOLE, TWO_RANKS = {"scope": "pipeline"}, {"ulysses_degree": 2}
TRACED = {"compile_mode": "default", "compile_fullgraph": True}
FAST = {
    "ltx2": {"share_stg_blocks": True},
    "h3": {"offload_encoders": True},
    "cosmos3": {"scalar_timestep": True, "skip_blank_encode": True},
    "hunyuan1": {"trim_text": True},
}
EXACT = {
    **{
        f"{family}-fast": own | WHOLE | {"fuse_qkv": True, "attention_provider": "sdpa"} for family, own in FAST.items()
    },
    **{f"{family}-fast_ulysses2": own | TWO_RANKS | {"fuse_qkv": True} for family, own in FAST.items()},
    "ltx2-traced": FAST["ltx2"] | TRACED | {"attention_provider": "sdpa"},
    "cosmos3-ring2": {"ring_degree": 2},
    "helios-own_kernel": WHOLE | {"attention_provider": kernel("through_sdpa")},
    "helios-ulysses2": TWO_RANKS,
    "kandinsky6-sdpa": WHOLE | {"attention_provider": "sdpa"},
    "plainltx-traced_ulysses2": TRACED | TWO_RANKS,
    "plainltx-traced_model": TRACED | {"attention_provider": "sdpa", "compile_scope": "model"},
    "modularwan-stock": {},
}
FAILING = {
    "ltx2-quiet_vocoder": (WHOLE | {"plugin": plugin("turn_the_vocoder_down")}, "The audio is off"),
    "h3-late_audio": ({"plugin": plugin("spoil_the_last_audio_pass")}, "The output is off"),
    "h3-audio_scheduler": ({"plugin": plugin("overshoot_the_audio")}, "The scheduler's update is off"),
    "helios-second_chunk": ({"plugin": plugin("spoil_the_second_chunk")}, "The output is off"),
    "plainltx-half_the_keys": (
        {"attention_provider": kernel("half_the_keys"), "weights": "random"},
        "The attention is",
    ),
}
CASES = {
    **EXACT,
    **{name: settings for name, (settings, _) in FAILING.items()},
    "ltx2-watched": FAST["ltx2"] | {"plugin": plugin("count_the_first_blocks_passes"), "check": False},
    "kandinsky6-random_fp8": {"weights": "random", "quantize": "fp8", "offload": "block"},
    "plainltx-first_block": {"step_cache": "first_block", "step_cache_threshold": 100},
    "mochi-masked": {"attention_provider": "sdpa", "weights": "random"},
}


@pytest.fixture(scope="module")
def expected(checkpoint):
    return cache(lambda name, **how: plain_diffusers(checkpoint(name.partition("-")[0]), **how))


@pytest.mark.parametrize("name", EXACT)
def test_it_matches_plain_diffusers(outcomes, expected, name):
    assert outcomes[name].check.verdict == "passed"
    if name.startswith("helios") and EXACT[name].get("scope"):  # Its "latents" are the frames before their scaling.
        frames = np.load(outcomes[name].folder / "frames.npy")
        assert frames[-1] / 255 == pytest.approx(expected(name, output_type="pt")[0, -1].transpose(1, 2, 0), abs=0.003)
    elif not (name.startswith("kandinsky6") and EXACT[name].get("scope")):
        assert relative_error(outcomes[name].latents, expected(name)) < 1e-4


@pytest.mark.parametrize("name", FAILING)
def test_a_fault_in_the_sound_a_later_chunk_or_the_kernel_fails(outcomes, name):
    assert (outcomes[name].check.verdict, FAILING[name][1] in outcomes[name].check.reason) == ("failed", True)


@pytest.mark.parametrize(
    ("name", "steps"), [("ltx2-fast", 3), ("h3-fast", 3), ("kandinsky6-sdpa", 3), ("helios-own_kernel", 4)]
)
def test_each_step_and_phase_is_reported_once(outcomes, name, steps):
    phases = {one.phase: one.seconds for one in outcomes[name].events(events.PhaseEnded) if one.repeat == 0}
    taken = outcomes[name].events(events.StepEnded)
    assert [one.step for one in taken] == list(range(steps))
    assert [one.phase for one in outcomes[name].events(events.PhaseEnded) if one.repeat == 0] == [
        "encode",
        "denoise",
        "decode",
    ]
    assert sum(one.ms for one in taken) / 1000 <= phases["denoise"]


def test_chunks_take_turns_with_their_decodes_and_the_result_has_what_was_made(outcomes):
    outcome = outcomes["helios-own_kernel"]
    begun = [one.phase for one in outcome.events(events.PhaseStarted) if one.repeat == 0]
    assert begun == ["encode", "denoise", "decode", "denoise", "decode"]
    assert (outcome.facts["steps_per_repeat"], outcome.facts["num_frames"]) == (4, 65)


@pytest.mark.parametrize(("name", "rate"), [("ltx2-fast", 48_000), ("h3-fast", 32_000), ("kandinsky6-sdpa", 44_100)])
def test_the_sound_is_checked_and_saved_with_the_video(outcomes, expected, name, rate):
    found, samples = wavfile.read(outcomes[name].folder / "audio.wav")
    assert "audio" in [one.name for one in outcomes[name].check.measures]
    assert found == rate
    assert relative_error(samples.flatten("F"), expected(name, output_type="pt", field="audio").flatten()) < 1e-3
    assert next(imageio_ffmpeg.read_frames(str(outcomes[name].folder / "video.mp4")))["audio_codec"] == "aac"


def test_the_perturbed_pass_really_skips_the_shared_block(outcomes):
    assert len(outcomes["ltx2-watched"].events(events.StepEnded)) == 3


@pytest.mark.parametrize("name", ["kandinsky6-random_fp8", "plainltx-first_block"])
def test_lossy_settings_work_without_a_family(outcomes, name):
    check = outcomes[name].check
    assert (check.verdict, max(one.error for one in check.steps) > 1e-4) == ("lossy", True)


def test_random_weights_need_only_the_configuration_files(outcomes):
    assert outcomes["mochi-masked"].check.verdict == "passed"
