"""The settings behind the fast presets that the CPU can run, against plain diffusers."""

from functools import cache
from types import SimpleNamespace

import pytest
import sympy
import torch
from torch._inductor.runtime.hints import ReductionHint
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.virtualized import V

from runner import events
from runner.worker.building.random_weights import build_random
from tests.support.checkpoints import plain_diffusers, relative_error
from tests.support.decoders import change_decoder
from tests.support.plugins import plugin
from vidbench.kernels.fp8 import quantize_heads
from vidbench.kernels.row_choices import RowChoices
from vidbench.layers.fp8_linear import Fp8Linear
from vidbench.settings.catalogue import catalogue
from vidbench.techniques.trim_context import _key_bias

TOLERANCE = 1e-4
LESS_WORK = {"trim_context": True, "guidance": "batched", "share_first_attention": True}
DECODED = {"scope": "pipeline", "num_inference_steps": 1}

EXACT = {
    **{f"{family}-less_work": LESS_WORK for family in ("wan", "vace", "i2v", "a14b", "ltx")},
    "wan-trimmed_in_turn": {"trim_context": True, "attention_provider": "sdpa"},
    "ltx-less_work_ulysses2": LESS_WORK | {"ulysses_degree": 2},
}
DECODERS = {
    **{
        f"{family}-half_decoder": DECODED | {"vae_dtype": "float16", "vae_channels_last": True}
        for family in ("wan", "i2v", "cogvideox", "ltx")
    },
    "wan-bfloat16_decoder": DECODED | {"vae_dtype": "bfloat16", "weights": "random"},
    "wan-broken_decoder": DECODED | {"vae_channels_last": True, "plugin": plugin("break_the_decoder")},
}
QUANTIZED = {f"{family}-fp8": {"quantize": "fp8", "fuse_qkv": True} for family in ("wan", "cogvideox", "ltx")}
CASES = EXACT | DECODERS | QUANTIZED | {"wan-watched": LESS_WORK | {"plugin": plugin("require_less_work")}}


@pytest.fixture(scope="module")
def expected(checkpoint):
    return cache(lambda family: plain_diffusers(checkpoint(family)))


def measure(outcome, name):
    [found] = [one for one in outcome.check.measures if one.name == name]
    return found


@pytest.mark.parametrize("name", EXACT)
def test_latents_match_plain_diffusers(outcomes, expected, name):
    assert relative_error(outcomes[name].latents, expected(name.partition("-")[0])) < TOLERANCE
    assert outcomes[name].check.verdict == "passed"


def test_the_work_is_really_left_out(outcomes):
    assert len(outcomes["wan-watched"].events(events.StepEnded)) == 3


@pytest.mark.parametrize("dropped", [1, 128, 256, 384])
def test_the_merged_keys_weigh_as_much_as_all_of_them_in_bfloat16(dropped):
    weights = _key_bias(32, dropped, torch.bfloat16, torch.device("cpu")).double().exp()
    assert weights.sum().item() == pytest.approx(32 + dropped, rel=1e-3)


@pytest.mark.parametrize("name", [name for name in DECODERS if "half" in name])
def test_a_float16_decoder_is_measured_against_stock_and_leaves_the_transformer_alone(outcomes, name):
    assert outcomes[name].check.verdict == "passed"
    assert measure(outcomes[name], "output").error == 0
    assert 1e-6 < measure(outcomes[name], "decode").error < 0.002


def test_a_bfloat16_decoder_is_lossy_and_a_broken_one_fails(outcomes):
    assert outcomes["wan-bfloat16_decoder"].check.verdict == "lossy"
    assert outcomes["wan-broken_decoder"].check.verdict == "failed"
    assert "decode" in outcomes["wan-broken_decoder"].check.reason


@pytest.mark.parametrize("model_id", ["wan-ai/wan2.2-ti2v-5b-diffusers", "wan-ai/wan2.1-t2v-1.3b-diffusers"])
def test_wans_decoder_is_compiled_with_only_tensors_in_its_cache_and_gives_the_stock_frames(model_id):
    vae = build_random(catalogue()[model_id].miniature().components["vae"], torch.float32, torch.device("cpu"), 0)
    latents, cached = torch.randn(2, vae.config.z_dim, 4, 2, 3), set()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        stock = vae.decode(latents)[0]
        change_decoder(vae, vae_compile=True)
        vae.decoder.register_forward_hook(lambda *_: cached.update(map(type, vae._feat_map)))
        torch.testing.assert_close(vae.decode(latents)[0], stock)
    assert cached - {type(None)} == {torch.Tensor}


@pytest.mark.parametrize("name", QUANTIZED)
def test_fp8_is_lossy_within_its_limit(outcomes, name):
    assert outcomes[name].check.verdict == "lossy"
    assert measure(outcomes[name], "output").error > 10 * TOLERANCE


def test_outliers_neither_overflow_nor_spoil_other_rows_and_channels():
    layer, states = torch.nn.Linear(64, 32, bias=False).requires_grad_(False), torch.randn(1, 5, 64)
    layer.weight[3] *= 1e6
    states[0, 1] *= 1e6
    states[0, 2] = 0
    actual, exact = Fp8Linear(layer)(states)[0], layer(states)[0]
    ordinary = [0, 3, 4]
    assert relative_error(actual[ordinary, 4:], exact[ordinary, 4:]) < 0.06
    assert relative_error(actual[1, 4:], exact[1, 4:]) < 0.08
    assert (actual.isfinite().all(), actual[2].eq(0).all()) == (True, True)


@pytest.mark.parametrize(
    ("length", "hint", "kept"), [(3072, "DEFAULT", True), (3072, "OUTER", False), (1949, "DEFAULT", False)]
)
def test_only_the_models_rows_are_kept_in_registers(length, hint, kept):
    features = SimpleNamespace(reduction_numel=sympy.Integer(length), get_reduction_hint=lambda: ReductionHint[hint])
    with V.set_graph_handler(SimpleNamespace(sizevars=SizeVarAllocator())):
        assert RowChoices({3072}).should_use_persistent_reduction(features, False) == kept


def test_each_head_has_a_scale_of_its_own():
    states = torch.randn(2, 50, 3, 16) * torch.tensor([1e-4, 1, 1e5])[:, None]
    values, scales = quantize_heads(states)
    restored = values.float() * scales[:, None, :, None]
    assert [relative_error(restored[:, :, head], states[:, :, head]) < 0.04 for head in range(3)] == [True] * 3
