"""What lets a video scale over ranks: the shared decode, the exchange in chunks and in FP8, and shared caches."""

import numpy as np
import pytest

from runner import events
from tests.support.checkpoints import plain_diffusers, relative_error

DECODED = {"scope": "pipeline", "vae_parallel": True, "num_inference_steps": 1}
# Ten latent columns over four ranks, and five over four and two.
DECODES = {
    "vace-decode4": DECODED | {"ulysses_degree": 2, "guidance": "parallel"},
    "wan-decode4": DECODED | {"ulysses_degree": 2, "guidance": "parallel"},
    "wan-decode2": DECODED | {"guidance": "parallel", "batch_size": 2},
}
CHUNKS = {"ulysses_degree": 2, "ulysses_chunks": 2}
CHUNKED = {
    "wan-chunks_traced": CHUNKS | {"compile_mode": "default", "compile_fullgraph": True},
    "hunyuan-chunks": CHUNKS | {"ring_degree": 2},
    "cosmos3-chunks": CHUNKS,
}
CACHES = {"first_block": 0.5, "sea": 2.0, "mag": 0.5}
CACHED = {
    f"wan-{cache}_{ranks}": {"step_cache": cache, "step_cache_threshold": threshold, "ulysses_degree": ranks}
    | {"num_inference_steps": 6, "audit": "all"}
    for cache, threshold in CACHES.items()
    for ranks in (1, 2)
}
PROJECTED = {"placement": "projected", "ulysses_degree": 2, "check": False}
CASES = (
    DECODES
    | CHUNKED
    | CACHED
    | {
        "hunyuan-fp8_exchange": CHUNKS | {"ulysses_fp8": True, "attention_provider": "fa3_fp8", "size": "tiny"},
        "wan-projected_chunks": PROJECTED | CHUNKS | DECODED,
    }
)


@pytest.mark.parametrize("name", DECODES)
def test_ranks_decode_what_one_does(outcomes, name):
    [decode] = [one for one in outcomes[name].check.measures if one.name == "decode"]
    assert (outcomes[name].check.verdict, decode.error < 1e-5) == ("passed", True)
    assert np.load(outcomes[name].folder / "frames.npy").std() > 1


@pytest.mark.parametrize("name", CHUNKED)
def test_an_exchange_in_chunks_is_exact(outcomes, checkpoint, name):
    assert relative_error(outcomes[name].latents, plain_diffusers(checkpoint(name.partition("-")[0]))) < 1e-4


def test_an_fp8_exchange_is_lossy(outcomes):
    check = outcomes["hunyuan-fp8_exchange"].check
    assert (check.verdict, [0.005 < one.error < 0.15 for one in check.measures if one.name == "attention"]) == (
        "lossy",
        [True],
    )


@pytest.mark.parametrize("cache", CACHES)
def test_two_ranks_skip_the_steps_that_one_does(outcomes, cache):
    one, two = (outcomes[f"wan-{cache}_{ranks}"] for ranks in (1, 2))
    assert 0 < sum(step.error > 1e-4 for step in two.check.steps) < 6
    assert relative_error(two.latents, one.latents) < 1e-4


def test_a_projection_counts_what_can_be_hidden_and_the_decode(outcomes):
    facts = outcomes["wan-projected_chunks"].facts
    assert 0.3 < facts["hidden_bytes_per_repeat"] / facts["bytes_per_repeat"] < 0.6
    assert facts["decode_bytes_per_repeat"] > 9 * 48 * 40 * 3 * 4
    assert [one.phase for one in outcomes["wan-projected_chunks"].events(events.PhaseEnded)][-1] == "decode"
