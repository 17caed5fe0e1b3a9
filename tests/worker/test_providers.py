"""The adapters for GPU kernels, against stand-ins with the kernels' calling conventions."""

import sys
from types import SimpleNamespace

import pytest
import torch

from vidbench.attention.choice import GPU_KERNELS, KERNEL_FUNCTIONS
from vidbench.attention.providers import load_provider


def exact(query, key, value):
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value), scores.logsumexp(-1)


def fa2(query, key, value, return_attn_probs=False):
    output, lse = exact(query, key, value)
    return (output, lse, None) if return_attn_probs else output


def fa3(query, key, value, return_attn_probs=False):
    return exact(query, key, value) if return_attn_probs else exact(query, key, value)[0]


def fa4(query, key, value, return_lse=False):
    output, lse = exact(query, key, value)
    return output, lse if return_lse else None


def sage_2(query, key, value, tensor_layout="HND", return_lse=False):
    assert tensor_layout == "NHD"
    return exact(query, key, value) if return_lse else exact(query, key, value)[0]


def sage_1(query, key, value, tensor_layout="HND", **_):
    key -= key.mean(1, keepdim=True)
    return sage_2(query, key, value, tensor_layout)


@pytest.fixture
def inputs():
    return [torch.randn(2, tokens, 3, 16) for tokens in (5, 7, 7)]


def provider_of(monkeypatch, name, kernel):
    module = GPU_KERNELS[name].modules[0]
    monkeypatch.setitem(sys.modules, module, SimpleNamespace(**{KERNEL_FUNCTIONS[module]: kernel}))
    return load_provider(name, module)


@pytest.mark.parametrize(("name", "kernel"), [("fa2", fa2), ("fa3", fa3), ("fa4", fa4), ("sage", sage_2)])
def test_each_build_gives_output_and_log_sum_exp(monkeypatch, inputs, name, kernel):
    provider = provider_of(monkeypatch, name, kernel)
    torch.testing.assert_close(provider.attend_with_lse(*inputs), exact(*inputs))
    torch.testing.assert_close(provider.attend(*inputs), exact(*inputs)[0])


def test_a_bare_tensor_is_not_unpacked_as_a_batch_of_two(monkeypatch, inputs):
    provider = provider_of(monkeypatch, "fa3", lambda *tensors, return_attn_probs: exact(*tensors)[0])
    with pytest.raises(TypeError, match="no log-sum-exp"):
        provider.attend_with_lse(*inputs)


def fa3_inner(q, k, v, k_new, out, q_descale, k_descale, v_descale, softmax_scale, causal, softcap=0.0):
    assert (k_new, out, softmax_scale, causal) == (None, None, 0.25, False)
    if q_descale is not None:
        q, k, v = (
            one.float() * scale[:, None, :, None] for one, scale in ((q, q_descale), (k, k_descale), (v, v_descale))
        )
    return *exact(q, k, v), None, None


def released_fa3(monkeypatch, name):
    module = SimpleNamespace(
        flash_attn_func=lambda q, k, v: None, _flash_attn_forward=torch.compiler.disable(fa3_inner)
    )
    monkeypatch.setitem(sys.modules, "flash_attn_interface", module)
    return load_provider(name, "flash_attn_interface")


def test_a_released_tag_of_fa3_compiles_and_gives_its_log_sum_exp(monkeypatch, inputs):
    provider = released_fa3(monkeypatch, "fa3")
    compiled = torch.compile(lambda *tensors: provider.attend_with_lse(*tensors), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), exact(*inputs))


def test_fp8_attention_loses_nothing_to_a_mean_that_the_keys_share(monkeypatch, inputs):
    query, key, value = inputs
    shifted = key + 30 * torch.randn(2, 1, 3, 16)
    output, lse = released_fa3(monkeypatch, "fa3_fp8").attend_with_lse(query, shifted, value)
    expected, expected_lse = exact(query, shifted, value)
    assert (output - expected).norm() / expected.norm() < 0.08
    assert (lse - expected_lse).abs().max() < 0.2


def test_fp8_attention_loses_nothing_to_a_mean_that_the_values_share(monkeypatch, inputs):
    query, key, value = inputs
    shared, expected = 30 * torch.randn(2, 1, 3, 16), exact(*inputs)[0]
    output = released_fa3(monkeypatch, "fa3_fp8").attend(query, key, value + shared)
    assert (output - shared - expected).norm() / expected.norm() < 0.08


def test_a_head_size_that_has_no_fp8_kernel_is_not_quantised(monkeypatch, inputs):
    narrow = [one[..., :8] for one in inputs]
    provider = provider_of(monkeypatch, "fa3_fp8", lambda *tensors, return_attn_probs: exact(*tensors))
    torch.testing.assert_close(provider.attend_with_lse(*narrow), exact(*narrow))


def test_sage_1_leaves_the_callers_keys_alone(monkeypatch, inputs):
    keys = inputs[1].clone()
    torch.testing.assert_close(provider_of(monkeypatch, "sage", sage_1).attend(*inputs), exact(*inputs)[0])
    assert torch.equal(inputs[1], keys)


def test_a_kernel_that_cannot_be_traced_still_gives_one_graph(monkeypatch, inputs):
    provider = provider_of(monkeypatch, "fa4", torch.compiler.disable(fa4))
    compiled = torch.compile(lambda *tensors: provider.attend_with_lse(*tensors), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), exact(*inputs))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_gives_its_log_sum_exp_in_base_e(inputs):
    with torch.compiler.set_stance("force_eager"):
        torch.testing.assert_close(load_provider("flex", None).attend_with_lse(*inputs), exact(*inputs))


def test_sdpa_gives_output_and_log_sum_exp(inputs):
    torch.testing.assert_close(load_provider("sdpa", None).attend_with_lse(*inputs), exact(*inputs))
