"""What keeps a run within a small card."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from runner.worker.measure.host_copies import HostCopier
from tests.support.program import finish, start
from vidbench.pipelines.residence import fetch_while_running

CUDA = torch.device("cuda")


@torch.no_grad()
def test_a_language_model_on_the_host_runs_with_its_tied_head_and_without_it():
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, tie_word_embeddings=True)).eval()
    tokens = torch.arange(8, device=CUDA)[None]
    expected = [part(tokens)[0] for part in (model.to(CUDA), model.model)]
    fetch_while_running(model.cpu(), CUDA)
    torch.testing.assert_close([part(tokens)[0] for part in (model, model.model)], expected)


@torch.no_grad()
def test_an_encoder_on_the_host_gives_the_same_output_and_leaves_nothing_on_the_card():
    encoder = transformers.UMT5EncoderModel(transformers.UMT5Config(vocab_size=64, num_layers=12)).eval()
    tokens, weights = torch.arange(8)[None], sum(one.nbytes for one in encoder.parameters())
    expected = encoder.to(CUDA)(tokens.to(CUDA))[0].cpu()
    fetch_while_running(encoder.cpu(), CUDA)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert torch.equal(encoder(tokens)[0].cpu(), expected)
    assert torch.cuda.memory_allocated() == before < torch.cuda.max_memory_allocated() < before + weights / 6


def test_a_copy_to_the_host_has_the_values_from_before_they_were_overwritten():
    copier, values = HostCopier(CUDA, expected_bytes=2**20), torch.zeros(2**22, device=CUDA)
    copies = [copier.copy(values.add_(1)) for _ in range(20)]
    torch.cuda.synchronize()
    assert [copy.unique().tolist() for copy in copies] == [[step] for step in range(1, 21)]


@pytest.mark.parametrize("offload", ["model", "block", "auto"])
def test_the_check_fits_where_only_the_offloaded_run_does(offload):
    """The weights take 13.7 GiB."""
    flags = ["--weights=random", "--random_encoders", "--num_frames=5", "--height=128", "--width=128", "--repeats=1"]
    limit = {"model": "12.5GiB", "block": "6GiB", "auto": "6GiB"}[offload]
    run = start(
        "--preset=wan_1_3b",
        *flags,
        "--num_inference_steps=2",
        f"--offload={offload}",
        f"--memory_limit={limit}",
        "--json",
    )
    status, [result], errors = finish(run)
    assert (status, result["check"]["verdict"]) == (0, "passed"), (result["check"], errors)


@pytest.mark.parametrize("quantize", ["none", "fp8"])
def test_with_room_for_some_compiled_blocks_the_latents_are_the_resident_runs(quantize):
    """The blocks take 2.6 GiB, or half of that."""
    flags = ["--preset=wan_1_3b", "--weights=random", "--scope=denoise", "--num_frames=17", "--num_inference_steps=3"]
    flags += ["--repeats=1", "--guidance=batched", "--compile_mode=default", f"--quantize={quantize}", "--json"]
    _, [resident], _ = finish(start(*flags, "--no-check"))
    _, [streamed], errors = finish(start(*flags, "--offload=auto", "--memory_limit=4GiB"))
    assert streamed["check"]["verdict"] == ("passed" if quantize == "none" else "lossy"), errors
    assert np.array_equal(*(np.load(Path(one["folder"], "latents.npy")) for one in (resident, streamed)))


def test_a_run_over_its_limit_says_where_and_what_to_try():
    flags = ["--weights=random", "--num_frames=9", "--num_inference_steps=1", "--no-check", "--memory_limit=10GB"]
    status, [result], _ = finish(start("--preset=wan_1_3b", *flags, "--json"))
    assert (status, result["error"]["phase"]) == (1, "decode")
    assert result["error"]["message"].startswith("Out of memory under memory_limit = 10GB while decoding. Try --vae_b")
