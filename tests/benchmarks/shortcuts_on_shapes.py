"""Speed and quality on the shapes model, as a cache's threshold rises and as sparse attention keeps less.

Words on the command line select runs by a part of their name.
"""

import sys
from pathlib import Path

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.entry import into_entries
from runner.results.store.folders import open_run
from runner.results.text import number
from tests.benchmarks.running import run_preset

THRESHOLDS = {"first_block": (0.1, 0.2, 0.4), "sea": (0.25, 0.5), "mag": (0.12, 0.24)}
RUNS = {
    **{
        f"{cache} {threshold}": ("--step_cache", cache, "--step_cache_threshold", threshold)
        for cache, thresholds in THRESHOLDS.items()
        for threshold in thresholds
    },
    **{f"sparse {share}": ("--sparse_attention", share) for share in (0.5, 0.25, 0.125)},
    "sparse 0.25, no correction": ("--sparse_attention", 0.25, "--no-sparse-correction"),
    **{
        f"sparse {share}, at random": ("--sparse_attention", share, "--plugin", f"{__file__}:choose_at_random")
        for share in (0.5, 0.25, 0.125)
    },
}


def choose_at_random(_):
    import torch

    from vidbench.attention import sparse

    rank = sparse.rank_blocks
    sparse.rank_blocks = lambda queries, keys, blocks: rank(torch.randn_like(queries), torch.randn_like(keys), blocks)


def run(*flags):
    result = run_preset("shapes_fast", "--weights", "pretrained", "--prompts", "shapes", "--no-check", *flags)
    return open_run(Path(result["folder"]))


def main():
    baseline = run()
    print("| Run | Speed-up of a whole video | PSNR, dB | Worst |")
    for name, flags in RUNS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            row = Comparison(into_entries([baseline, run(*flags)])).rows[1]
            print(
                f"| {name} | {row.speedup.text} | {number(row.fidelity.psnr_db)} | {number(row.fidelity.worst())} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
