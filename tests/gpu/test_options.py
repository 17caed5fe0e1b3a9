"""What needs CUDA, on a small pipeline, against plain diffusers on the same GPU."""

import pytest

from runner import events
from tests.support.checkpoints import WORKLOAD, plain_diffusers, relative_error
from tests.support.group import plan_for, run_in_group

SHARED = {"placement": "shared"}
GRAPHED = {"warmup_steps": 2, "num_inference_steps": 3}

IN_FLOAT32 = {
    "stock": {},
    "cudagraph": GRAPHED | {"cudagraph": True},
    "compiled_cudagraph": GRAPHED | {"cudagraph": True, "compile_mode": "default", "fuse_qkv": True},
    "reduce_overhead_blocks": GRAPHED | {"compile_mode": "reduce-overhead"},
    "reduce_overhead_model": GRAPHED | {"compile_mode": "reduce-overhead", "compile_scope": "model"},
    "max_autotune": GRAPHED | {"compile_mode": "max-autotune", "guidance": "batched"},
    "profiled": {"profile": True},
    "ulysses2": SHARED | {"ulysses_degree": 2},
    "ring2": SHARED | {"ring_degree": 2},
    "unified4": SHARED | {"ring_degree": 2, "ulysses_degree": 2},
}
IN_BFLOAT16 = {
    "cudnn": {"attention_provider": "cudnn", "fuse_qkv": True},
    "cudnn_compiled_with_flags": {"attention_provider": "cudnn", "compile_mode": "default", "inductor_flags": True},
    "auto_cudagraph": GRAPHED | {"attention_provider": "auto", "cudagraph": True},
    "cudnn_ring2": SHARED | {"attention_provider": "cudnn", "ring_degree": 2},
    "auto_unified4_compiled": SHARED
    | {"attention_provider": "auto", "ring_degree": 2, "ulysses_degree": 2, "compile_mode": "default"},
}


@pytest.fixture(scope="module")
def outcomes(machine, checkpoint, tmp_path_factory):
    base = WORKLOAD | {"model_id": str(checkpoint("wan"))}
    plans = {
        name: plan_for(machine, **base | settings, dtype=dtype)
        for dtype, cases in (("float32", IN_FLOAT32), ("bfloat16", IN_BFLOAT16))
        for name, settings in cases.items()
    }
    return run_in_group(plans, tmp_path_factory.mktemp("group"))


@pytest.fixture(scope="module")
def expected(checkpoint):
    return plain_diffusers(checkpoint("wan"), "cuda")


@pytest.mark.parametrize("name", IN_FLOAT32)
def test_float32_matches(outcomes, expected, name):
    assert relative_error(outcomes[name].latents, expected) < 1e-4


@pytest.mark.parametrize("name", IN_BFLOAT16)
def test_bfloat16_is_as_close_as_stock_bfloat16(outcomes, expected, checkpoint, name):
    import torch

    rounding = relative_error(plain_diffusers(checkpoint("wan"), "cuda", dtype=torch.bfloat16), expected)
    assert relative_error(outcomes[name].latents, expected) < 2 * rounding


def test_steps_carry_device_memory(outcomes):
    steps = outcomes["stock"].events(events.StepEnded)
    assert len(steps) == 3
    assert all(0 < step.memory.allocated_bytes <= step.memory.reserved_bytes for step in steps)


def test_the_profile_lists_device_kernels_only(outcomes):
    [profile] = outcomes["profiled"].events(events.Profiled)
    assert profile.total_ms > 0
    assert not [kernel.name for kernel in profile.kernels if kernel.name.startswith(("aten::", "cuda"))]
