"""Blocks that come from the host, or from other ranks, give the resident run's latents."""

import os
import signal

import psutil
import pytest
import torch

from runner import events
from tests.support.checkpoints import load, plain_diffusers, relative_error, request_of
from tests.support.service import applied
from vidbench.pipelines import streaming
from vidbench.pipelines.residence import blocks_of
from vidbench.techniques.offload import SPARE_BYTES

TRACED = {"compile_mode": "default", "compile_fullgraph": True, "warmup_steps": 2}
TUNED = {"attention_provider": "sdpa", "fuse_qkv": True, "guidance": "batched"}
AUTO, SHARDED = {"offload": "auto"}, {"shard_weights": True, "ulysses_degree": 2}
EXACT = {
    **{f"{name}-auto": AUTO | {"scope": "pipeline"} for name in ("vace", "hunyuan", "ltx2", "h3", "mochi")},
    "a14b-auto_traced": AUTO | TUNED | TRACED,
    **{
        f"{name}-sharded": SHARDED
        for name in ("vace", "cogvideox", "ltx", "hunyuan", "hunyuan1", "ltx2", "h3", "cosmos3", "helios")
    },
    "a14b-sharded_traced": SHARDED | TUNED | TRACED,
    "wan-sharded_ring": SHARDED | {"ring_degree": 2},
    "wan-sharded_parallel": SHARDED | {"guidance": "parallel", "plugin": f"{__name__}:require_a_quarter"},
}
LOSSY = {"quantize": "fp8", "num_inference_steps": 5, "computed_steps": 3, "ulysses_degree": 2}
PROJECTED = {"ulysses_degree": 2, "placement": "projected", "check": False}
CASES = EXACT | {
    "recipes-lossy": LOSSY,
    "recipes-lossy_auto": LOSSY | AUTO,
    "recipes-lossy_sharded": LOSSY | SHARDED,
    "wan-projected_whole": PROJECTED,
    "wan-projected_sharded": PROJECTED | SHARDED,
}


def bytes_in_blocks(transformer):
    weights = [getattr(one, "_local_tensor", one) for one in transformer.blocks.parameters()]
    return sum(one.untyped_storage().nbytes() for one in weights)


def require_a_quarter(pipeline):
    def after_the_blocks(*_):
        whole = sum(4 * one.numel() for one in pipeline.transformer.blocks.parameters())
        assert bytes_in_blocks(pipeline.transformer) <= 0.3 * whole

    pipeline.transformer.proj_out.register_forward_hook(after_the_blocks)


@pytest.mark.parametrize("name", EXACT)
def test_latents_match_plain_diffusers(outcomes, checkpoint, name):
    assert relative_error(outcomes[name].latents, plain_diffusers(checkpoint(name.partition("-")[0]))) < 1e-4
    assert outcomes[name].check.verdict == "passed"


@pytest.mark.parametrize("name", ["recipes-lossy_auto", "recipes-lossy_sharded"])
def test_in_fp8_and_with_a_step_plan_the_latents_are_the_resident_runs(outcomes, name):
    assert (outcomes[name].latents == outcomes["recipes-lossy"].latents).all()


def test_a_projection_counts_the_weights_that_travel(outcomes, checkpoint):
    whole, sharded = (outcomes[f"wan-projected_{name}"] for name in ("whole", "sharded"))
    passes = 2 * len(whole.events(events.StepEnded))
    from_the_other_rank = bytes_in_blocks(load(checkpoint("wan")).transformer) / 2
    assert sharded.facts["bytes_per_repeat"] - whole.facts["bytes_per_repeat"] == passes * from_the_other_rank


@pytest.mark.parametrize("room", [0, 1, 9])
def test_the_blocks_that_fit_stay_and_all_leave_for_the_decode_and_after_an_error(checkpoint, monkeypatch, room):
    folder = checkpoint("wan")
    pipeline = applied(folder, offload="auto")
    blocks = list(blocks_of(pipeline.transformer))
    homes = [block.scale_shift_table.data_ptr() for block in blocks]
    spare = SPARE_BYTES + room * sum(one.nbytes for one in blocks[0].parameters())
    monkeypatch.setattr(streaming, "free_bytes", lambda _: spare)

    def on_the_card():
        return [block.scale_shift_table.data_ptr() != home for block, home in zip(blocks, homes, strict=True)]

    during, decoding = [], []
    blocks[-1].ffn.register_forward_hook(lambda *_: during.append(blocks[-1].scale_shift_table.data_ptr() != homes[-1]))
    between = []
    pipeline.transformer.register_forward_hook(lambda *_: between.append(sum(on_the_card())))
    pipeline.vae.decoder.register_forward_hook(lambda *_: decoding.extend(on_the_card()))
    made = request_of(pipeline, folder, output_type="pt")
    assert torch.equal(torch.as_tensor(made), torch.as_tensor(request_of(load(folder), folder, output_type="pt")))
    # The first block is on its way for the next pass in any case.
    assert (all(during), between[0], between[-1], any(decoding)) == (True, 1, min(max(room, 1), len(blocks)), False)

    blocks[-1].ffn.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        request_of(pipeline, folder)
    assert not any(on_the_card())


def test_a_forked_child_gets_no_copy_of_the_blocks(checkpoint):
    """Saving a video forks, and on a GPU that would double them on the host."""
    transformer = applied(checkpoint("wan"), offload="auto").transformer
    weights = [transformer.proj_out.weight, *transformer.blocks.parameters()]
    if not (child := os.fork()):
        signal.pause()
    try:
        spans = [[int(end, 16) for end in one.addr.split("-")] for one in psutil.Process(child).memory_maps(False)]
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    outside, *in_blocks = [any(low <= weight.data_ptr() < high for low, high in spans) for weight in weights]
    assert (outside, any(in_blocks)) == (True, False)
