"""Sparse attention and the shared decode, with the kernels that need CUDA."""

import pytest

from runner.preflight.planning import preflight
from tests.support.group import run_plans
from vidbench.attention.choice import usable_kernels
from vidbench.settings.presets import load_preset

FAST = {"dtype": "bfloat16", "attention_provider": "auto", "num_inference_steps": 5, "repeats": 1, "vae_fuse": True}
SPARSE = FAST | {"sparse_attention": 0.25}
FP8 = {"attention_provider": "fa3_fp8", "quantize": "fp8"}
TWO = {"placement": "shared", "ulysses_degree": 2, "ulysses_chunks": 2}
CASES = {
    "sparse": SPARSE,
    "sparse_uncorrected": SPARSE | {"sparse_correction": False, "dtype": "float16", "attention_provider": "cudnn"},
    "sparse_fp8_compiled": SPARSE | FP8 | {"compile_mode": "default", "compile_fullgraph": True},
    "sparse_graph": SPARSE | {"cudagraph": True},
    "sparse_fp8_exchange": SPARSE | FP8 | TWO | {"ulysses_fp8": True, "compile_mode": "default"},
    "decode": FAST | TWO | {"guidance": "parallel", "share_first_attention": False, "vae_parallel": True},
}


@pytest.fixture(scope="module")
def outcomes(machine, tmp_path_factory):
    if "fa3_fp8" not in usable_kernels("bfloat16", machine.gpus[:1], machine):
        pytest.skip("needs a Hopper GPU with FA3")
    plans = {name: preflight(load_preset("shapes_fast"), settings, machine) for name, settings in CASES.items()}
    return run_plans(plans, tmp_path_factory.mktemp("group"))


@pytest.mark.parametrize("name", CASES)
def test_the_verdict(outcomes, name):
    assert outcomes[name].check.verdict == ("lossy" if "sparse" in name else "passed"), outcomes[name].check
