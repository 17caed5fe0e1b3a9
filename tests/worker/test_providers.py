"""The adapters for GPU kernels, against stand-ins with the kernels' calling conventions."""

import sys
from types import SimpleNamespace

import pytest
import torch

from runner.worker.attention.providers import load_provider


def exact(query, key, value):
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value), scores.logsumexp(-1)


def fa2(query, key, value, return_attn_probs=False):
    output, lse = exact(query, key, value)
    return (output, lse, None) if return_attn_probs else output


def fa3(query, key, value, return_attn_probs=False):
    return exact(query, key, value) if return_attn_probs else exact(query, key, value)[0]


@pytest.fixture
def inputs():
    return [torch.randn(2, tokens, 3, 16) for tokens in (5, 7, 7)]


def install(monkeypatch, **functions):
    monkeypatch.setitem(sys.modules, "stand_in", SimpleNamespace(**functions))


@pytest.mark.parametrize(("name", "kernel"), [("fa2", fa2), ("fa3", fa3)])
def test_flash_builds_give_output_and_log_sum_exp(monkeypatch, inputs, name, kernel):
    install(monkeypatch, flash_attn_func=kernel)
    provider = load_provider(name, "stand_in")
    torch.testing.assert_close(provider.attend_with_lse(*inputs), exact(*inputs))
    torch.testing.assert_close(provider.attend(*inputs), exact(*inputs)[0])


def test_a_bare_tensor_is_not_unpacked_as_a_batch_of_two(monkeypatch, inputs):
    install(monkeypatch, flash_attn_func=lambda *tensors, **_: exact(*tensors)[0])
    with pytest.raises(TypeError, match="no log-sum-exp"):
        load_provider("fa3", "stand_in").attend_with_lse(*inputs)


def test_sdpa_gives_output_and_log_sum_exp(inputs):
    torch.testing.assert_close(load_provider("sdpa", None).attend_with_lse(*inputs), exact(*inputs))
