"""The newer families, the recipes and pipelines of no known family, with the kernels that need CUDA."""

import pytest

from tests.support.group import run_cases
from vidbench.attention.choice import usable_kernels

FAST = {"dtype": "bfloat16", "attention_provider": "auto", "fuse_qkv": True, "scope": "pipeline"}
OWN = {
    "ltx2": {"share_stg_blocks": True, "fuse_gelu": True},
    "h3": {"offload_encoders": True},
    "cosmos3": {"scalar_timestep": True, "skip_blank_encode": True, "vae_fuse": True},
    "hunyuan1": {"trim_text": True, "fuse_qk_norm": True, "fuse_gelu": True},
}
FP8 = {"quantize": "fp8", "attention_provider": "fa3_fp8"}
PACKED = {"transformer_file": "other.gguf", "lora": "first.safetensors", "dtype": "bfloat16", "warmup_steps": 2}
LOSSLESS = {
    **{f"{family}-fast": FAST | own for family, own in OWN.items()},
    **{f"{family}-ulysses2": FAST | own | {"placement": "shared", "ulysses_degree": 2} for family, own in OWN.items()},
    **{f"{name}-kernel": FAST | {"fuse_qkv": False} for name in ("helios", "kandinsky6", "modularwan")},
    "recipes-packed_compiled": PACKED | {"compile_mode": "default"},
    "ltx2-block_offload": FAST | {"offload": "block"},
    "h3-block_offload": FAST | {"offload": "block"},
}
LOSSY = {**{f"{family}-fp8": FAST | own | FP8 for family, own in OWN.items()}, "recipes-fp8": PACKED | FAST | FP8}


@pytest.fixture(scope="module")
def outcomes(machine, checkpoint, tmp_path_factory):
    if "fa3_fp8" not in usable_kernels("bfloat16", machine.gpus[:1], machine):
        pytest.skip("needs a Hopper GPU with FA3")
    return run_cases(LOSSLESS | LOSSY, machine, checkpoint, tmp_path_factory.mktemp("group"))


@pytest.mark.parametrize("name", LOSSLESS | LOSSY)
def test_the_verdict(outcomes, name):
    assert outcomes[name].check.verdict == ("lossy" if name in LOSSY else "passed"), outcomes[name].check
