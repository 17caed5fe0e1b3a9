"""Stored runs with videos whose errors are known."""

from pathlib import Path

import numpy as np

from runner.video_files import evenly_spaced, numbered
from tests.support.journals import stored_run

FRAMES = 17


def prompts_file(folder, *prompts):
    (path := folder / f"prompts-{len(list(folder.glob('prompts-*')))}.txt").write_text("\n".join(prompts))
    return str(path)


def clip(request, side=16):
    """Each prompt and seed has its own, and frame n is about 8 n levels brighter than the first."""
    texture = np.random.default_rng([*request.prompt.encode(), request.seed]).integers(20, 60, (side, side, 3))
    return texture + 8 * np.arange(FRAMES).reshape(-1, 1, 1, 1)


def store_videos(run, error, subfolder="", side=16):
    (folder := Path(run.folder, subfolder)).mkdir(exist_ok=True)
    for place, request in enumerate(run.requests):
        frames = (clip(request, side) + np.reshape(error(request), (-1, 1, 1, 1))).astype(np.uint8)
        np.save(numbered(folder, "all-frames.npy", place), frames)
        np.save(numbered(folder, "frames.npy", place), frames[evenly_spaced(FRAMES)])
        np.save(numbered(folder, "latents.npy", place), frames[:, 0, 0].astype(np.float32))


def run_with_videos(error=lambda request: 0, ms=100, side=16, **settings):
    """`error` gives the levels by which a request's video is off: one number, or one for each frame."""
    pairs = len(Path(settings["prompts"]).read_text().splitlines()) if "prompts" in settings else 1
    repeats = max(pairs * len(settings.get("seeds", [0])), 3)
    run = stored_run(step_ms=[ms] * repeats, num_frames=FRAMES, **settings)
    store_videos(run, error, side=side)
    return run
