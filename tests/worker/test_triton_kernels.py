"""The Triton kernels against the stock modules. Without a GPU, Triton's interpreter runs them."""

import copy

import pytest
import torch
from torch.nn.functional import gelu

from runner.worker.building.random_weights import build_random
from runner.worker.loading import load_pipeline
from runner.worker.measure.first_step import first_step
from runner.worker.workload import Workload
from tests.support.decoders import change_decoder
from tests.support.group import plan_on_checkpoint
from tests.support.machines import NO_GPU
from vidbench.attention.layer import Attention
from vidbench.attention.providers import load_provider
from vidbench.families import KNOWN_FAMILIES
from vidbench.kernels.gelu_quantize import gelu_quantize
from vidbench.layers.fused_norm import fuse_norms
from vidbench.settings.catalogue import catalogue

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def without_tf32_or_gradients(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", ["wan", "ltx", "hunyuan", "cogvideox", "cogvideox_rope"])
def test_a_fused_norm_gives_the_stock_prediction_under_either_processor(checkpoint, name):
    plan = plan_on_checkpoint(NO_GPU, checkpoint(name), {"guidance_scale": 5 if name == "ltx" else 1})
    pipeline, family = load_pipeline(plan.actual, plan.model, DEVICE), KNOWN_FAMILIES[plan.model.family]
    attention = family.first_attention(pipeline.transformer)
    for parameter in (*attention.norm_q.parameters(), *attention.norm_k.parameters()):
        parameter += torch.randn_like(parameter)
    [call] = first_step(pipeline, Workload(plan.actual, plan.model, DEVICE))
    with pipeline.transformer.cache_context("cond"):
        fuse_norms(attention)
        if name == "wan":
            torch.testing.assert_close(call.repeat(), call.output, atol=1e-5, rtol=1e-4)
        family.set_attention(pipeline.transformer, Attention(load_provider("sdpa", None), None), plan.actual)
        torch.testing.assert_close(call.repeat(), call.output, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("queries", "keys"), [(130, 300), (5, 128), (128, 7)])
def test_attention_gives_output_and_log_sum_exp_at_any_length(queries, keys):
    query = torch.randn(2, queries, 3, 64, device=DEVICE).half() * 2
    key, value = torch.randn(2, keys, 2, 3, 64, device=DEVICE).half().unbind(2)
    scores = torch.einsum("bqhd,bkhd->bhqk", query.float(), key.float()) / 8
    output, lse = load_provider("triton", None).attend_with_lse(query, key, value)
    expected = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value.float())
    torch.testing.assert_close(output.float(), expected, atol=3e-3, rtol=0)
    torch.testing.assert_close(lse, scores.logsumexp(-1))


def test_gelu_is_quantised_by_each_rows_own_peak():
    rows = torch.randn(4, 200, device=DEVICE) * torch.tensor([[0.0], [1e-3], [3.0], [1e5]], device=DEVICE)
    values, scales = gelu_quantize(rows)
    expected = gelu(rows, approximate="tanh")
    torch.testing.assert_close(scales[1:] * 448, expected[1:].abs().amax(1, keepdim=True))
    assert values[0].float().eq(0).all()
    errors = (values.float() * scales - expected)[1:].norm(dim=1) / expected[1:].norm(dim=1)
    assert errors.max() < (0.04 if DEVICE.type == "cuda" else 0.2)  # The interpreter rounds to FP8 carelessly.


@pytest.mark.parametrize("model_id", ["Wan-AI/Wan2.2-TI2V-5B-Diffusers", "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"])
def test_the_fused_decoder_gives_the_stock_frames(model_id):

    stock = build_random(catalogue()[model_id.lower()].miniature().components["vae"], torch.float32, DEVICE, 0)
    for name, parameter in stock.named_parameters():
        if name.endswith("gamma"):
            parameter += torch.randn_like(parameter) / 4
    fused = copy.deepcopy(stock)
    change_decoder(fused, vae_fuse=True)
    latents = torch.randn(2, stock.config.z_dim, 4, 2, 3, device=DEVICE)
    torch.testing.assert_close(fused.to(DEVICE).decode(latents)[0], stock.decode(latents)[0], atol=1e-5, rtol=1e-4)
