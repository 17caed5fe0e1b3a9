"""Compiles vidbench's Triton kernels for each generation of card, at Wan 5B's widths. It needs no GPU.

    python -m tests.benchmarks.compile_for_cards

It exits 1 if a kernel needs more shared memory than a card has, or loads 16-bit tiles one value at a time.
"""

import re
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import Autotuner, JITFunction

from vidbench.kernels import decoder, gelu_quantize, norm_rotate, sparse_attention
from vidbench.kernels.blocks import into_blocks
from vidbench.traits import VideoLayout

# The most for one program, from the technical specifications in CUDA's programming guide.
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
# A bias or an index is loaded like that too.
FEW_NARROW_LOADS = 40


def launches(capability):
    def states(*shape):
        return torch.zeros(shape, dtype=torch.bfloat16)

    heads, video = states(1, 4096, 2, 128), states(1, 4, 4, 4, 256).half()
    blocks = into_blocks(VideoLayout(4, 32, 32, False), 4096, 0.25, heads.device)
    yield "sparse", partial(sparse_attention.attend, heads, heads, heads, blocks, True, False)
    angles = torch.zeros(1, 16, 1, 128)
    yield (
        "norm",
        partial(norm_rotate.norm_rotate, states(1, 16, 24, 128), states(3072), None, 1e-6, False, angles, angles),
    )
    yield "decoder", partial(decoder.norm_silu, video, video[0, 0, 0, 0], video[:, :2], torch.eye(6))
    yield "decoder", partial(decoder.mix, video.unbind(1), torch.eye(4), video, video[0, 0, 0, 0], video)
    yield "decoder", partial(decoder.add_shortcut, video, video[0, 0, 0, 0], video[:, :2, :2, :2], 2)
    if capability >= 89:
        yield "FP8", partial(gelu_quantize.gelu_quantize, states(16, 14336))
    if capability == 90:
        yield "sparse FP8", partial(sparse_attention.attend, heads, heads, heads, blocks, True, True)


def compiled_by(launch, capability):
    """For each kernel, its variants among which Triton would choose."""
    found, run = {}, JITFunction.run

    def only_compile(kernel, *args, warmup, **options):
        found.setdefault(kernel.__name__, []).append(run(kernel, *args, warmup=True, **options))

    def each_variant(tuner, *args, **options):
        for config in tuner.early_config_prune(sparse_attention.CONFIGS, None, **options):
            tuner.fn.run(*args, **options, **config.all_kwargs())

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    with (
        patch.object(JITFunction, "run", only_compile),
        patch.object(Autotuner, "run", each_variant),
        patch.object(sparse_attention, "has_tile_copies", lambda _: capability >= 90),
    ):
        launch()
    return found


def main():
    faults = 0
    print("| Card | Kernel | Shared memory, KiB | Limit | 2-byte loads |")
    for capability, limit in SHARED_KIB.items():
        for path, launch in launches(capability):
            for name, variants in compiled_by(launch, capability).items():
                sizes = sorted({one.metadata.shared / 1024 for one in variants})
                narrow = max(len(re.findall(r"ld\.global[.\w]*(?<!v\d)\.[bu]16", one.asm["ptx"])) for one in variants)
                faults += (sizes[0] if name == "_attend_to_blocks" else sizes[-1]) > limit or narrow > FEW_NARROW_LOADS
                listed = ", ".join(f"{size:.0f}" for size in sizes)
                print(f"| sm_{capability} | {path}: {name} | {listed} | {limit} | {narrow} |", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
