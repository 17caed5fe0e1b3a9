from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch

from training.clips import SCENES, Scene, draw
from training.fitting import train
from training.judge import colour_and_direction
from training.model import untrained
from training.recipe import Recipe
from vidbench.home import SHAPES_ID, model_location

CPU = torch.device("cpu")


def videos_of(scenes):
    torch.manual_seed(0)
    return (draw(scenes, 5, 64, CPU).permute(0, 2, 3, 4, 1).numpy() + 1) / 2


def test_the_judge_finds_each_prompt_in_its_clip():
    seen = [colour_and_direction(video) for video in videos_of(SCENES)]
    assert seen == [(scene.colour, scene.direction) for scene in SCENES]


def test_the_judge_has_left_and_up_as_a_viewer_has():
    video = np.zeros((2, 20, 20, 3), np.float32)
    video[0, 8:12, 14:18, 0] = video[1, 8:12, 2:6, 0] = 1
    assert colour_and_direction(video) == ("red", "left")
    assert colour_and_direction(video.transpose(0, 2, 1, 3)[..., ::-1]) == ("blue", "up")


SPOILED = {
    "still": lambda video: video[:1].repeat(5, axis=0),
    "grey": lambda video: video.mean(axis=-1, keepdims=True).repeat(3, axis=-1),
    "a blank frame": lambda video: np.insert(video, 2, 0.5, axis=0),
    "noise": lambda video: np.random.default_rng(0).random(video.shape),
    "two shapes": lambda video: np.concatenate([video, video], axis=1),
    "diagonal": lambda video: np.stack(
        [np.pad(f, ((6 * t, 24 - 6 * t), (12, 12), (0, 0))) for t, f in enumerate(video)]
    ),
}


@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
def test_the_judge_accepts_no_other_video(spoil):
    assert colour_and_direction(spoil(videos_of([Scene("red", "circle", "left")])[0])) is None


def test_the_model_has_a_token_for_each_word_and_fits_16_mb(tmp_path):
    pipeline = untrained(Recipe())
    tokens = pipeline.tokenizer([scene.prompt for scene in SCENES]).input_ids
    assert {len(ids) for ids in tokens} == {6}
    assert len({tuple(ids) for ids in tokens}) == len(SCENES)
    pipeline.to(torch.float16).save_pretrained(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 16e6


def test_the_shipped_weights_follow_their_prompt_in_plain_diffusers():
    folder = Path(model_location(SHAPES_ID))
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 16e6
    pipeline = diffusers.WanPipeline.from_pretrained(folder, dtype=torch.float32)
    shape = {"num_frames": 13, "height": 128, "width": 128, "num_inference_steps": 4, "guidance_scale": 3}
    [video] = pipeline("a green square moves down", **shape, generator=torch.Generator().manual_seed(0)).frames
    assert colour_and_direction(video) == ("green", "down")


def test_training_moves_every_weight_and_follows_from_the_seed():
    recipe = Recipe(frames=5, side=16, heads=1, layers=1, vae_steps=2, vae_batch=1, clips=4, steps=2, batch=2)
    first, second = train(recipe, CPU), train(recipe, CPU)
    torch.manual_seed(recipe.seed)
    start = untrained(recipe)
    for part in ("vae", "transformer"):
        before, after, again = (getattr(pipeline, part).state_dict() for pipeline in (start, first, second))
        assert [name for name in before if torch.equal(before[name], after[name])] == []
        torch.testing.assert_close(after, again, rtol=0, atol=0)
