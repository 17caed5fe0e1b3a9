"""The output check, against planted faults."""

import pytest

from runner import events
from tests.support.plugins import plugin
from tests.support.wrong_outputs import fault

FAMILIES = ("wan", "vace", "i2v", "a14b", "cogvideox", "ltx", "hunyuan")
FAULTS = {
    "drop_half_the_keys": {"attention_provider": "sdpa"},
    "swap_shards": {"ulysses_degree": 2},
    "stale_output": {},
    "stale_timestep": {},
    "ignore_the_prompt": {},
    "one_nan": {},
}
# On the miniatures with random weights, which is what a user without a checkpoint gets.
PLANTED = {
    f"{family}-{name}": settings | {"plugin": fault(name), "weights": "random", "num_inference_steps": 1}
    for family, name, settings in [
        *((family, name, FAULTS[name]) for family in ("wan", "cogvideox") for name in FAULTS),
        *((family, "drop_half_the_keys", FAULTS["drop_half_the_keys"]) for family in FAMILIES),
        *((family, "swap_shards", FAULTS["swap_shards"]) for family in ("vace", "ltx")),
        *((family, "ignore_the_prompt", {}) for family in ("i2v", "ltx")),
        *((family, "ignore_the_mask", {}) for family in ("ltx", "hunyuan")),
        ("a14b", "break_the_second_transformer", {}),
    ]
}
CASES = {
    **PLANTED,
    "wan-bfloat16": {"dtype": "bfloat16", "attention_provider": "sdpa", "fuse_qkv": True, "ring_degree": 2},
    "wan-bfloat16_halved": PLANTED["wan-drop_half_the_keys"] | {"dtype": "bfloat16"},
    "wan-nan_in_a_timed_step": {"plugin": plugin("nan_in_one_step")},
    "wan-harmless_plugin": {"plugin": plugin("do_nothing")},
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_fails_and_keeps_its_timings(outcomes, name):
    assert outcomes[name].check.verdict == "failed"
    assert len(outcomes[name].events(events.StepEnded)) == 1


@pytest.mark.parametrize("name", [name for name in PLANTED if name.endswith(("drop_half_the_keys", "swap_shards"))])
def test_the_attention_probe_sees_broken_attention_by_a_wide_margin(outcomes, name):
    [attention] = [one for one in outcomes[name].check.measures if one.name == "attention"]
    assert attention.error > 0.1


def test_rounding_passes_in_bfloat16_and_a_fault_does_not(outcomes):
    assert outcomes["wan-bfloat16"].check.measures[0].error > 1e-4
    assert [outcomes[name].check.verdict for name in ("wan-bfloat16", "wan-bfloat16_halved")] == ["passed", "failed"]


def test_nan_in_the_timed_repeats_fails_although_the_first_step_is_right(outcomes):
    check = outcomes["wan-nan_in_a_timed_step"].check
    assert (check.verdict, check.measures[0].error, "timed repeats" in check.reason) == ("failed", 0, True)


def test_the_check_says_how_much_of_a_plugin_it_covers(outcomes):
    check = outcomes["wan-harmless_plugin"].check
    assert (check.verdict, "to the decoder is not judged" in check.reason) == ("passed", True)
