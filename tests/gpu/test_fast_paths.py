"""The settings behind the fast presets, on small pipelines, judged by the output check."""

import pytest

from tests.support.group import run_cases
from vidbench.attention.choice import usable_kernels

FUSED = {"fuse_qkv": True, "fuse_qk_norm": True, "fuse_gelu": True, "dtype": "bfloat16"}
FAST = FUSED | {
    "attention_provider": "auto",
    "guidance": "batched",
    "trim_context": True,
    "share_first_attention": True,
}
FP8 = FAST | {"quantize": "fp8", "attention_provider": "fa3_fp8"}
UNIFIED = {"placement": "shared", "ring_degree": 2, "ulysses_degree": 2}
DECODED = {"scope": "pipeline", "vae_dtype": "float16"}

LOSSLESS = {
    **{f"{family}-fast": FAST for family in ("vace", "i2v", "a14b", "ltx", "hunyuan")},
    "cogvideox_rope-triton_unified": FUSED | UNIFIED | {"attention_provider": "triton", "dtype": "float16"},
    "wan-fast_unified": FAST | UNIFIED,
    "wan-fast_cudagraph": FAST | {"cudagraph": True, "warmup_steps": 2},
    "wan-fast_leaf_offload": FAST | DECODED | {"offload": "leaf", "vae_fuse": True},
    "vace-fused_tiled_decoder": DECODED | {"vae_fuse": True, "vae_tiling": True, "offload": "model"},
    "ltx-compiled_decoder": DECODED | {"vae_compile": True, "vae_channels_last": True},
}
LOSSY = {
    **{f"{family}-fp8": FP8 for family in ("cogvideox", "ltx", "hunyuan")},
    "wan-fp8_unified": FP8 | UNIFIED,
    "wan-fp8_leaf_offload": FP8 | {"offload": "leaf"},
    "wan-fast_cast": FAST | {"layerwise_casting": True},
}


@pytest.fixture(scope="module")
def outcomes(machine, checkpoint, tmp_path_factory):
    if "fa3_fp8" not in usable_kernels("bfloat16", machine.gpus[:1], machine):
        pytest.skip("needs a Hopper GPU with FA3")
    return run_cases(LOSSLESS | LOSSY, machine, checkpoint, tmp_path_factory.mktemp("group"))


@pytest.mark.parametrize("name", LOSSLESS | LOSSY)
def test_the_verdict(outcomes, name):
    assert outcomes[name].check.verdict == ("lossy" if name in LOSSY else "passed"), outcomes[name].check
