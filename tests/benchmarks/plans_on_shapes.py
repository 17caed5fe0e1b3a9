"""Step plans against their rivals on the shapes model: the PSNR of 96 videos against stock's 30 steps.

    python -m tests.benchmarks.plans_on_shapes FOLDER [WORD ...]

The words select rows by a part of their name. FOLDER keeps stock's videos and the plans for the next time.
"""

import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import diffusers
import torch

import vidbench
from runner.engines import cache_dit_plugin
from training.clips import SCENES
from vidbench.home import SHAPES_ID, model_location
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset

STEPS, COUNTS = 30, (15, 10, 7)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPTS = [scene.prompt for scene in random.Random(0).sample(SCENES, 38)]
FOR_CALIBRATION, UNSEEN = PROMPTS[:6], PROMPTS[6:] * 3
# These would decide for a whole batch at once.
LED_BY_THE_DATA = ("first_block", "sea")
LOSSY = ("attention_provider", "quantize", "sparse_attention", "sparse_dense_steps", "computed_steps", "vae_dtype")
CACHES = {
    "first_block": (0.1, 0.2, 0.4),
    "sea": (0.12, 0.25, 0.5),
    "mag": (0.12, 0.24),
    "taylorseer": (0,),
}


def measure(steps=STEPS, change=None, dtype=torch.float32, **settings):
    """The videos, and in how many steps of one the last block ran."""
    dtypes = {"default": dtype, "vae": torch.float32}
    pipeline = diffusers.WanPipeline.from_pretrained(model_location(SHAPES_ID), dtype=dtypes).to(DEVICE)
    pipeline.set_progress_bar_config(disable=True)
    vidbench.apply(pipeline, trim_context=True, vae_slicing=True, **settings)
    passes = []
    pipeline.transformer.blocks[-1].ffn.register_forward_hook(lambda *_: passes.append(1))
    if change:
        change(pipeline)
    make = partial(pipeline, height=128, width=128, num_frames=13, guidance_scale=3.0, num_inference_steps=steps)
    size, videos = 1 if settings.get("step_cache") in LED_BY_THE_DATA or DEVICE == "cpu" else 32, []
    for first in range(0, len(UNSEEN), size):
        seeds = [torch.Generator().manual_seed(5000 + place) for place in range(first, first + size)]
        prompts = UNSEEN[first : first + size]
        made = make(prompts, negative_prompt=[""] * size, generator=seeds, output_type="pt").frames
        videos.append((made * 255).round().byte().cpu())
    return torch.cat(videos), len(passes) / 2 / len(videos)


def calibrated(folder, count):
    if not (plan := folder / f"plan-{count}.json").exists():
        (prompts := folder / "prompts.txt").write_text("\n".join(FOR_CALIBRATION))
        flags = ["--prompts", prompts, "--num_inference_steps", STEPS, "--computed_steps", count, "--output", plan]
        command = [sys.executable, "-m", "runner", "calibrate", "--preset", "shapes_fast", *map(str, flags)]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return measure(step_plan=str(plan))


def rows(folder):
    for count in COUNTS:
        yield f"calibrated, {count} steps", partial(calibrated, folder, count)
        yield f"computed_steps, {count} steps", partial(measure, computed_steps=count)
        yield f"fewer, {count} steps", partial(measure, count)
    for cache, thresholds in CACHES.items():
        for threshold in thresholds:
            yield f"{cache} {threshold or ''}", partial(measure, step_cache=cache, step_cache_threshold=threshold)
    for policy in ("fast", "ultra"):
        yield f"cache-dit {policy}", partial(measure, change=partial(with_cache_dit, policy))
    if DEVICE == "cuda":
        yield from rows_of_the_readme()


def rows_of_the_readme():
    """Each preset's lossy settings, in its precision."""
    in_16_bits = partial(measure, dtype=torch.bfloat16)
    yield "as wan_stock", in_16_bits
    for name, more in [
        ("wan_fast", {}),
        ("wan_fast", {"computed_steps": 10}),
        ("wan_sparse", {}),
        ("wan_fastest", {}),
        ("wan_fastest", {"computed_steps": 9}),
        ("wan_fp8", {"computed_steps": 9}),
        ("wan_fp8", {"computed_steps": 10}),
    ]:
        stated = merge(load_preset(name).layers) | more
        yield f"as {name} {more or ''}", partial(in_16_bits, **{key: stated[key] for key in LOSSY if key in stated})
    # Its eight first blocks are more than this model has.
    yield "as cache_dit", partial(in_16_bits, change=partial(with_cache_dit, "medium"))
    yield "as cache_dit_fastest", partial(in_16_bits, change=cache_dit_plugin.enable_fastest)


def with_cache_dit(policy, pipeline):
    cache_dit_plugin._enable(pipeline, cache_dit_plugin._schedule(policy) | {"Fn_compute_blocks": 1})


def main():
    folder, words = Path(sys.argv[1]), sys.argv[2:] or [""]
    folder.mkdir(exist_ok=True)
    if not (stock := folder / "stock.pt").exists():
        torch.save(measure()[0], stock)
    expected = torch.load(stock).float()
    print("| Run | Steps with the last feed-forward | Mean, dB | Worst, dB |")
    for name, make in rows(folder):
        if any(word in name for word in words):
            videos, computed = make()
            psnr = 10 * torch.log10(255**2 / (videos - expected).square().flatten(1).mean(1))
            print(f"| {name} | {computed:.1f} | {psnr.mean():.1f} | {psnr.min():.1f} |", flush=True)


if __name__ == "__main__":
    main()
