"""A user's kernel as a provider."""

import pytest
import torch

from runner import events
from tests.support.checkpoints import plain_diffusers, relative_error
from tests.support.kernels import kernel
from tests.support.plugins import plugin
from vidbench.attention.providers import load_provider

EXACT = {
    **{
        f"{family}-own_ring": {"attention_provider": kernel("with_lse"), "ring_degree": 2}
        for family in ("wan", "cogvideox")
    },
    **{f"{family}-own": {"attention_provider": kernel("plain")} for family in ("vace", "ltx")},
    "wan-own_ulysses": {"attention_provider": kernel("plain"), "ulysses_degree": 2},
    "wan-own_traced": {"attention_provider": kernel("plain"), "compile_mode": "default", "compile_fullgraph": True},
}
CASES = {
    **EXACT,
    **{
        f"wan-own_rounded_{limit}": {"attention_provider": kernel("rounded"), "check_limit": limit}
        for limit in (0, 0.001, 0.1)
    },
    "wan-own_unused": {"attention_provider": kernel("plain"), "plugin": plugin("restore_stock_attention")},
    "wan-sdpa_unused": {"attention_provider": "sdpa", "plugin": plugin("restore_stock_attention")},
    "hunyuan-own_diagnosis": {"attention_provider": kernel("plain"), "scope": "attention"},
}


@pytest.mark.parametrize("name", EXACT)
def test_latents_match_plain_diffusers(outcomes, checkpoint, name):
    assert relative_error(outcomes[name].latents, plain_diffusers(checkpoint(name.partition("-")[0]))) < 1e-4
    assert outcomes[name].check.verdict == "passed"


def test_an_approximate_kernel_is_lossy_only_within_its_declared_limit(outcomes):
    checks = [outcomes[f"wan-own_rounded_{limit}"].check for limit in (0, 0.001, 0.1)]
    assert [check.verdict for check in checks] == ["failed", "failed", "lossy"]
    assert "check_limit = 0.1" in checks[2].reason


@pytest.mark.parametrize("name", ["wan-own_unused", "wan-sdpa_unused"])
def test_a_provider_that_was_never_called_fails_the_run(outcomes, name):
    assert "was never called" in (outcomes[name].folder / "error").read_text()


def test_a_diagnosis_times_it_beside_the_others(outcomes):
    [diagnosis] = outcomes["hunyuan-own_diagnosis"].events(events.Diagnosed)
    [own] = [variant for variant in diagnosis.calls[0].variants if variant.name == kernel("plain")]
    assert (own.same_result, own.ms > 0) == (True, True)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [("plain", "attend_with_lse", "A ring needs"), ("heads_first", "attend", r"here \[1, 3, 2, 4\].*\[1, 2, 3, 4\]")],
)
def test_a_kernel_that_breaks_the_signature_is_told_how(name, call, message):
    with pytest.raises(TypeError, match=message):
        getattr(load_provider(kernel(name), None), call)(*torch.ones(3, 1, 3, 2, 4))
