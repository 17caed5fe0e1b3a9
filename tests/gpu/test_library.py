"""`vidbench.apply` with what needs CUDA, on a mixed series of requests."""

import pytest
import torch

import vidbench
from tests.support.checkpoints import load
from tests.support.service import errors_of

EAGER = {"compile_mode": "none"}
# Each with the pipeline's precision, and the error that this allows.
CASES = {
    "wan-fast": ("wan_fast", {}, torch.bfloat16, 0.05),
    "wan-graphed": ("wan_fast", EAGER | {"cudagraph": True, "tf32": False}, torch.float32, 1e-4),
    "wan-small_card": ("wan_fast_24gb", EAGER | {"tf32": False}, torch.float32, 1e-4),
    "ltx-graphed": ("ltx_fast", EAGER | {"cudagraph": True, "tf32": False}, torch.float32, 1e-4),
    "hunyuan-fast": ("hunyuan_fast", EAGER, torch.bfloat16, 0.05),
    "a14b-offloaded": ("wan_fast", EAGER | {"offload": "model"}, torch.bfloat16, 0.05),
}


@pytest.mark.parametrize("name", CASES)
def test_every_request_gets_stocks_answer(checkpoint, monkeypatch, name):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # Or the patch embedding rounds by the batch size.
    (preset, settings, dtype, limit), folder = CASES[name], checkpoint(name.partition("-")[0])
    pipeline = vidbench.apply(load(folder, dtype=dtype), preset, device="cuda", **settings)
    errors = errors_of(pipeline, folder, stock=load(folder, dtype=dtype).to("cuda"))
    assert {request: error for request, error in errors.items() if not error < limit} == {}
