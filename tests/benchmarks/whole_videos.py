"""Times whole videos of Wan 5B on one GPU: the sparse preset, and projections of the fast ones for several GPUs."""

from runner.results.text import gib, number
from tests.benchmarks.running import run_preset

STEPS, WHOLE = 5, 30
SHORT = (f"--num_inference_steps={STEPS}", "--repeats=1", "--no-check")


def main():
    print(f"| Preset | Last step, ms | Decode, s | A video of {WHOLE} steps, s | Decode's peak, GiB |")
    for preset in ("wan_stock", "wan_fast", "wan_fp8", "wan_sparse", "wan_fast2", "wan_fast4", "wan_fast8"):
        run = run_preset(
            preset, *SHORT, *["--placement=projected"] * (preset.startswith("wan_fast") and preset != "wan_fast")
        )
        slow = run["projection"]
        total_s, denoise_s = (slow["total_s"][1], slow["denoise_s"][1]) if slow else (run["total_s"], run["denoise_s"])
        # A fifth of the steps are dense, of five as of thirty.
        whole_s = total_s + denoise_s * (WHOLE / STEPS - 1)
        [decode] = [phase for phase in run["phases"] if phase["phase"] == "decode"]
        decode_s = run["decode_s"] + (slow["decode_traffic_s"] if slow else 0)
        cells = (*map(number, (run["step_ms"][0][-1], decode_s, whole_s)), gib(decode["allocated_bytes"]))
        print(f"| {preset} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
