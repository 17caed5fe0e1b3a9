"""A profile's parts. How long each takes is no matter here, only where work is counted."""

import gzip
import json
from pathlib import Path

import pytest
import torch

from runner import events
from runner.results.reports.exports.formats import FORMATS
from runner.worker.measure.trace import MARK, ms_by_part
from tests.support.journals import compared, stored_run
from tests.support.parts import HEADS

PROFILED = {"profile": True, "check": False, "plugin": f"{Path(__file__)}:plant_in_cross_attention"}
CASES = {
    "wan-profile": PROFILED | {"scope": "pipeline", "ulysses_degree": 2},
    "wan-profile_compiled": PROFILED | {"compile_mode": "default", "compile_fullgraph": True, "warmup_steps": 1},
}


def plant_in_cross_attention(pipeline):
    """A product that nothing else in the model has."""
    for block in pipeline.transformer.blocks:
        block.attn2.register_forward_hook(lambda _, args, out: out + 1e-9 * torch.bmm(torch.bmm(out, out.mT), out))


@pytest.mark.parametrize("name", CASES)
def test_work_that_is_planted_in_cross_attention_is_counted_there(outcomes, name):
    trace = json.loads(gzip.decompress((outcomes[name].folder / "trace-rank0.json.gz").read_bytes()))["traceEvents"]
    part, found = None, {"aten::bmm": set(), "aten::_scaled_dot_product_flash_attention_for_cpu": set()}
    for event in sorted(trace, key=lambda event: event.get("ts", 0)):
        part = event["name"].removeprefix(MARK) if event["name"].startswith(MARK) else part
        found.get(event["name"], set()).add(part)
    assert list(found.values()) == [{"cross-attention"}, {"self-attention", "cross-attention"}]


def test_a_step_and_the_decode_have_their_parts_and_their_work(outcomes):
    profile = outcomes["wan-profile"].events(events.Profiled)[-1]
    assert [part.name for part in profile.parts] == list(events.STEP_PARTS[:-1])
    # Two passes through two blocks with two layers each, for 45 tokens and 32 hidden channels.
    assert (
        profile.parts[2].flops == 2 * 2 * 2 * 2 * 45 * 32 * HEADS["num_attention_heads"] * HEADS["attention_head_dim"]
    )
    stages = {part.name: bool(part.flops) for part in profile.decode_parts}
    assert stages == {"middle": True, **{f"stage {place}": True for place in (1, 2, 3, 4)}, "other": False}


def test_on_a_gpu_a_kernel_belongs_to_the_part_that_launched_it(tmp_path):
    """A stand-in for CUPTI's trace, in which the device is far behind the host."""
    marks = [
        {"cat": "user_annotation", "name": MARK + name, "ts": at} for name, at in (("norms", 1), ("feed-forward", 3))
    ]
    kernels = [
        ("embed", 0, 100, 1),
        ("triton_per", 2, 101, 2),
        ("ncclDevKernel", 4, 103, 7),
        ("gemm", 5, 104, 4),
        ("gemm", 6, 115, 4),
    ]
    trace = marks + [
        event | {"args": {"correlation": launched}}
        for name, launched, began, ms in kernels
        for event in (
            {"cat": "cuda_driver", "ts": launched},
            {"cat": "kernel", "name": name, "ts": 1000 * began, "dur": 1000 * ms},
        )
    ]
    (tmp_path / "trace.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": trace}).encode()))
    assert ms_by_part(tmp_path / "trace.gz", True) == {
        "other": 1,
        "norms": 2,
        "feed-forward": 8,
        "communication": 3,
        "idle": 5,
    }


def test_a_comparison_names_the_part_that_changed_and_gives_its_share_of_the_peak():
    def profiled(cross_ms):
        parts = [events.Part("self-attention", 80, 80 * 4945 * 10**8), events.Part("cross-attention", cross_ms)]
        return stored_run(step_ms=[80 + cross_ms] * 3, extra=[events.Profiled(0, "trace", 3, 300, [], parts)])

    markdown = FORMATS["md"](compared(profiled(20), profiled(50)))
    assert "cross-attention changed most: from 20 to 50 ms" in markdown
    assert "| self-attention | 80 | 80.0% | 494 | 50% |" in markdown
