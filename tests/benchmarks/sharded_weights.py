"""How much of a transformer each of four ranks holds with `shard_weights`. They share one GPU, or run on the CPU."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers

from tests.support.checkpoints import load, relative_error, request_of
from tests.support.program import finish
from tests.support.sharding import CLIP, save_large_checkpoint, shares_of, start_sharded

_COLUMNS = {"weights": "weights", "card": "all on the card", "host": "host", "host_peak": "host while loading"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the run.")
    parser.add_argument("--dtype", default="float32", help="of the run; the files are float32")
    arguments, flags = parser.parse_known_args()
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", getattr(torch, arguments.dtype)
    flags += [f"--device={device}", f"--dtype={arguments.dtype}", "--seed=7", "--no-tf32"]
    if device == "cuda":
        flags.append("--placement=shared")
    diffusers.utils.logging.disable_progress_bar()
    transformers.logging.disable_progress_bar()
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # The ranks inherit it. cuDNN would convolve float32 in TF32.
    with tempfile.TemporaryDirectory() as name:
        scratch, checkpoint = Path(name), Path(name, "checkpoint")
        whole_bytes = save_large_checkpoint(checkpoint) * dtype.itemsize
        run = start_sharded(checkpoint, scratch, *flags)
        alone = request_of(load(checkpoint, dtype=dtype).to(device), checkpoint, **CLIP, seed=7)
        _, results, errors = finish(run)
        if not results or results[0]["error"]:
            sys.exit(errors)
        [result], ranks = results, shares_of(scratch, whole_bytes)
    print(f"Shares of {whole_bytes / 1e6:.0f} MB in {arguments.dtype}, on {device}, {result['effective']['backend']}.")
    print("The host's figures are what private memory grew by. For the check, rank 0 loads and runs the stock model.")
    for rank, shares in enumerate(ranks):
        print(f"rank {rank}: " + ", ".join(f"{_COLUMNS[name]} {share:.1%}" for name, share in shares.items()))
    print(f"check: {result['check']['verdict']}")
    print(f"latents against one rank's: {relative_error(np.load(Path(result['folder'], 'latents.npy')), alone):.1e}")


if __name__ == "__main__":
    main()
