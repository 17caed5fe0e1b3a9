"""Crosses every family with every option that the CPU can run, and prints the check's verdicts as a table.

The pipelines are small pretrained ones. It exits 1 if a verdict is not what the option promises. Names of options
or families on the command line select those.
"""

import sys
import tempfile
from pathlib import Path

from runner.preflight.machine import Machine
from tests.support.checkpoints import save_checkpoint
from tests.support.group import plan_on_checkpoint, run_cases
from vidbench.errors import Refusal

FAMILIES = ("wan", "vace", "i2v", "a14b", "cogvideox", "ltx", "hunyuan", "mochi")
COMPILED = {"compile_mode": "default", "warmup_steps": 2}
EXACT = {
    "sdpa": {"attention_provider": "sdpa"},
    "fuse_qkv": {"fuse_qkv": True},
    "batched": {"guidance": "batched"},
    "trim_text": {"trim_text": True},
    "less_work": {"trim_context": True, "guidance": "batched", "share_first_attention": True},
    "decoder": {"vae_dtype": "float16", "vae_channels_last": True, "scope": "pipeline"},
    "compiled_decoder": {"vae_compile": True, "scope": "pipeline"},
    "compiled_blocks": COMPILED,
    "autotuned": COMPILED | {"compile_mode": "max-autotune-no-cudagraphs"},
    "compiled_model": COMPILED | {"compile_scope": "model"},
    "compiled_both": COMPILED | {"ulysses_degree": 2, "ring_degree": 2},
    "compiled_dynamic_ring": COMPILED | {"ring_degree": 2, "compile_scope": "model", "compile_dynamic": True},
    "ulysses": {"ulysses_degree": 2},
    "ring": {"ring_degree": 2},
    "parallel_guidance": {"guidance": "parallel"},
    "compiled_parallel_guidance": COMPILED | {"guidance": "parallel", "ring_degree": 2},
    "both": {"ulysses_degree": 2, "ring_degree": 2},
    **{f"{level}_offload": {"offload": level, "scope": "pipeline"} for level in ("block", "leaf")},
    "model_offload": {"offload": "model", "scope": "pipeline"},
    "vae": {"vae_tiling": True, "vae_slicing": True, "scope": "pipeline"},
    "forward": {"scope": "forward"},
}
LOSSY = {
    "fp8": {"quantize": "fp8"},
    "layerwise_casting": {"layerwise_casting": True},
    **{cache: {"step_cache": cache} for cache in ("first_block", "sea", "taylorseer", "pyramid")},
}
OPTIONS = EXACT | LOSSY
# Inductor's CPU backend fails an assertion of its own on this decoder.
LEFT_OUT = ("mochi-compiled_decoder",)


def chosen(names):
    return [name for name in names if name in sys.argv[1:]] or list(names)


def can_run(saved, settings):
    try:
        plan_on_checkpoint(Machine(), saved, settings)
    except Refusal:
        return False
    return True


def verdict_of(outcome):
    if outcome is None:
        return "not run"
    error = outcome.folder / "error"
    return error.read_text().strip().splitlines()[-1] if error.exists() else outcome.check.verdict


def main():
    options, families = chosen(OPTIONS), chosen(FAMILIES)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for family in families:
            save_checkpoint(family, root / family)
        cases = {
            f"{family}-{name}": OPTIONS[name]
            for family in families
            for name in options
            if can_run(root / family, OPTIONS[name]) and f"{family}-{name}" not in LEFT_OUT
        }
        outcomes = run_cases(cases, Machine(), root.joinpath, root, timeout_s=3600)
        rows = {name: [verdict_of(outcomes.get(f"{family}-{name}")) for family in families] for name in options}
    for name, cells in {"": families, "---": ["---"] * len(families), **rows}.items():
        print(f"| {name} | {' | '.join(cells)} |")
    sys.exit(any({*cells} - {"not run", "passed" if name in EXACT else "lossy"} for name, cells in rows.items()))


if __name__ == "__main__":
    main()
