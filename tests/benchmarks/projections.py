"""Projects Wan 5B's step at 2, 4 and 8 ranks from one GPU, and prints the table of docs/performance.md."""

from tests.benchmarks.running import run_preset
from vidbench.settings.values import as_flags

SHORT = ("--scope=denoise", "--num_inference_steps=4", "--warmup_steps=1", "--repeats=1", "--no-check")
LAYOUTS = [
    {"ulysses_degree": 2},
    {"guidance": "parallel"},
    {"ulysses_degree": 4},
    {"ring_degree": 4},
    {"ulysses_degree": 8},
    {"guidance": "parallel", "ulysses_degree": 4},
]


def main():
    alone = run_preset("wan_flash", *SHORT)
    alone_ms = 1000 * alone["denoise_s"] / 4
    print("| Ranks | Layout | Computing, ms | Traffic, GB | Collectives | Step, ms | Speed-up | Peak, GiB |")
    print(f"| 1 | | {alone_ms:,.0f} | | | | | {alone['peak_memory_bytes'] / 2**30:.1f} |", flush=True)
    for layout in LAYOUTS:
        run = run_preset("wan_flash", *SHORT, "--placement=projected", *as_flags(layout))
        found = run["projection"]
        least, most = found["step_ms"]
        print(
            f"| {run['world_size']} | `{' '.join(as_flags(layout))}` | {found['compute_step_ms']:,.0f}",
            f"{found['bytes_per_step'] / 1e9:.3g} | {found['collectives_per_step']} | {least:,.0f}–{most:,.0f}",
            f"{alone_ms / most:.2f}–{alone_ms / least:.2f}× | {run['peak_memory_bytes'] / 2**30:.1f} |",
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
