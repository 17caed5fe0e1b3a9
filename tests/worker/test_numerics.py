"""Every option and layout that the CPU can run, against plain diffusers."""

import pytest

from runner import events
from tests.support.checkpoints import WORKLOAD, plain_diffusers, relative_error
from tests.support.group import plan_for, run_in_group
from tests.support.machines import NO_GPU
from tests.support.plugins import FAULT_STEP, plugin

TOLERANCE = 1e-4
TUNED = {"attention_provider": "auto", "fuse_qkv": True, "scalar_timestep": True, "guidance": "batched"}
COMPILED = {"compile_mode": "default", "compile_fullgraph": True, "warmup_steps": 2}

EXACT = {
    "stock": {},
    "sdpa": {"attention_provider": "sdpa"},
    "fuse_qkv": {"fuse_qkv": True},
    "scalar_timestep": {"scalar_timestep": True},
    "batched": {"guidance": "batched"},
    "tuned": TUNED,
    "warm_and_repeated": {"warmup_steps": 2, "repeats": 2, "scope": "pipeline"},
    "profiled": {"profile": True},
    "compiled_blocks": COMPILED,
    "compiled_model_with_flags": TUNED | COMPILED | {"compile_scope": "model", "inductor_flags": True},
    "autotuned": TUNED | COMPILED | {"compile_mode": "max-autotune-no-cudagraphs"},
    "ulysses2": {"ulysses_degree": 2},
    "ulysses4": {"ulysses_degree": 4},
    "ring2": {"ring_degree": 2},
    "ring4": {"ring_degree": 4},
    "unified4": {"ring_degree": 2, "ulysses_degree": 2},
    "unified4_tuned": TUNED | {"ring_degree": 2, "ulysses_degree": 2},
    "unified4_compiled": TUNED | COMPILED | {"ring_degree": 2, "ulysses_degree": 2},
    "ring2_compiled_dynamic_model": COMPILED | {"ring_degree": 2, "compile_scope": "model", "compile_dynamic": True},
    "graph_break": {"compile_mode": "default", "plugin": plugin("break_graph")},
}
CHANGED = {
    "unguided": {"guidance_scale": 1},
    "swapped_shards": {"ulysses_degree": 2, "plugin": plugin("swap_shards")},
    "recompile": COMPILED | {"plugin": plugin("force_recompile")},
    "replaced_pipeline": {"plugin": plugin("new_pipeline_that_predicts_zero")},
}


@pytest.fixture(scope="module")
def outcomes(checkpoint, tmp_path_factory):
    base = WORKLOAD | {"model_id": str(checkpoint("wan")), "dtype": "float32"}
    plans = {name: plan_for(NO_GPU, **base | settings) for name, settings in (EXACT | CHANGED).items()}
    return run_in_group(plans, tmp_path_factory.mktemp("group"))


@pytest.fixture(scope="module")
def expected(checkpoint):
    return plain_diffusers(checkpoint("wan"))


@pytest.mark.parametrize("name", EXACT)
def test_latents_match_plain_diffusers(outcomes, expected, name):
    assert relative_error(outcomes[name].latents, expected) < TOLERANCE


def test_latents_match_without_guidance(outcomes, checkpoint):
    assert (
        relative_error(outcomes["unguided"].latents, plain_diffusers(checkpoint("wan"), guidance_scale=1)) < TOLERANCE
    )


def test_swapped_shards_would_fail_the_comparison(outcomes, expected):
    assert relative_error(outcomes["swapped_shards"].latents, expected) > 100 * TOLERANCE


def test_a_pipeline_that_a_plugin_returns_is_the_one_measured(outcomes, expected):
    assert relative_error(outcomes["replaced_pipeline"].latents, expected) > 0.1
    assert len(outcomes["replaced_pipeline"].events(events.StepEnded)) == 3


def test_each_step_gives_one_sample_and_the_warm_up_is_kept_apart(outcomes):
    steps = [(step.repeat, step.step) for step in outcomes["warm_and_repeated"].events(events.StepEnded)]
    assert steps == [(None, 0), (None, 1), (0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


def test_phases_are_timed_apart(outcomes):
    phases = [ended.phase for ended in outcomes["warm_and_repeated"].events(events.PhaseEnded)]
    assert [phase for phase in phases if phase != "check"] == ["load", "warmup", *["encode", "denoise", "decode"] * 2]


@pytest.mark.parametrize("name", ["compiled_blocks", "unified4_compiled", "compiled_model_with_flags"])
def test_one_graph_serves_every_block_and_step(outcomes, name):
    assert [(event.phase, event.graphs) for event in outcomes[name].events(events.Compiled)] == [("warmup", 1)]
    assert outcomes[name].events(events.Recompiled) == []


def test_a_forced_recompile_is_reported_at_its_step(outcomes):
    [recompile] = outcomes["recompile"].events(events.Recompiled)
    assert (recompile.phase, recompile.repeat, recompile.step) == ("denoise", 0, FAULT_STEP)
    assert recompile.function.startswith("forward (transformer_wan.py:")
    assert "eps" in recompile.reason


def test_a_graph_break_is_reported_with_its_reason(outcomes):
    first = outcomes["graph_break"].events(events.GraphBroke)[0]
    assert (first.step, first.function[:7]) == (0, "forward")
    assert "graph break" in first.reason.lower()
    assert "plugins.py" in first.reason


def test_the_profile_ranks_kernels_and_saves_a_trace(outcomes):
    [profile] = outcomes["profiled"].events(events.Profiled)
    [attention] = [kernel for kernel in profile.kernels if "flash_attention" in kernel.name]
    assert attention.calls == 3 * 2 * 2 * 2  # steps, guidance passes, blocks, attentions
    assert (outcomes["profiled"].folder / profile.trace).stat().st_size > 0
