"""Trains the VAE on drawn clips, and then the transformer on the VAE's latents."""

import time
from collections.abc import Callable

import torch
from diffusers.optimization import get_cosine_schedule_with_warmup
from torch import Tensor, nn
from torch.nn import functional

from training.clips import SCENES, draw
from training.model import FLOW_SHIFT, untrained
from training.recipe import Recipe
from vidbench.pipelines.parts import Pipeline

# Wan attends to its text's padding too. A few words are hard to find among the pipeline's 512 rows, so those come last.
_TEXT_ROWS = (8, 8, 32, 128, 512)
_SHARE_WITHOUT_PROMPT = 0.1
_LEARNING_RATE = 1e-3
_KL_WEIGHT = 1e-5
_ENCODING_BATCH = 64


def train(recipe: Recipe, device: torch.device) -> Pipeline:
    torch.manual_seed(recipe.seed)
    pipeline = untrained(recipe).to(device)
    _fit_vae(pipeline, recipe)
    _fit_transformer(pipeline, recipe, *_encode_clips(pipeline, recipe))
    return pipeline


def _clips(count: int, recipe: Recipe, device: torch.device) -> tuple[Tensor, Tensor]:
    """Fresh clips, and each one's place in SCENES."""
    scenes = torch.randint(len(SCENES), (count,))
    return draw([SCENES[at] for at in scenes.tolist()], recipe.frames, recipe.side, device), scenes.to(device)


def _half_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu")


def _fit(model: nn.Module, loss_at: Callable[[int], Tensor], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, betas=(0.9, 0.95), weight_decay=0, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, steps // 20, steps)
    device, start, losses = next(model.parameters()).device, time.monotonic(), []
    for step in range(steps):
        with _half_precision(device):
            loss = loss_at(step)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if len(losses) >= steps / 10:
            mean, seconds = torch.stack(losses).mean(), time.monotonic() - start
            print(f"{type(model).__name__}, step {step + 1} of {steps}: loss {mean:.4f}, {seconds:.0f} s", flush=True)
            losses.clear()
    model.eval()


def _fit_vae(pipeline: Pipeline, recipe: Recipe) -> None:
    vae = pipeline.vae

    def loss_at(_: int) -> Tensor:
        clips = _clips(recipe.vae_batch, recipe, vae.device)[0]
        posterior = vae.encode(clips).latent_dist
        divergence: Tensor = (posterior.mean**2 + posterior.var - posterior.logvar - 1).mean() / 2
        return functional.mse_loss(vae.decode(posterior.sample()).sample, clips) + _KL_WEIGHT * divergence

    _fit(vae, loss_at, recipe.vae_steps)


@torch.no_grad()
def _encode_clips(pipeline: Pipeline, recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Latents of unit variance, and their scenes. The VAE's config gets the figures that undo the scaling."""
    vae, encoded, scenes = pipeline.vae, [], []
    for start in range(0, recipe.clips, _ENCODING_BATCH):
        clips, places = _clips(min(_ENCODING_BATCH, recipe.clips - start), recipe, vae.device)
        with _half_precision(vae.device):
            encoded.append(vae.encode(clips).latent_dist.mode().float())
        scenes.append(places)
    latents = torch.cat(encoded)
    deviation, mean = torch.std_mean(latents, dim=(0, 2, 3, 4), keepdim=True)
    vae.register_to_config(latents_mean=mean.flatten().tolist(), latents_std=deviation.flatten().tolist())
    return (latents - mean) / deviation, torch.cat(scenes)


def _fit_transformer(pipeline: Pipeline, recipe: Recipe, latents: Tensor, scenes: Tensor) -> None:
    transformer, device = pipeline.transformer, latents.device
    with torch.no_grad():
        prompts = [*(scene.prompt for scene in SCENES), ""]
        texts = pipeline.encode_prompt(prompts, None, False, max_sequence_length=_TEXT_ROWS[-1])[0]

    def loss_at(step: int) -> Tensor:
        chosen = torch.randint(len(latents), (recipe.batch,), device=device)
        is_blank = torch.rand(recipe.batch, device=device) < _SHARE_WITHOUT_PROMPT
        rows = _TEXT_ROWS[step * len(_TEXT_ROWS) // recipe.steps]
        text = texts[scenes[chosen].masked_fill(is_blank, len(SCENES)), :rows]
        even = torch.rand(recipe.batch, device=device)
        sigma = FLOW_SHIFT * even / (1 + (FLOW_SHIFT - 1) * even)
        clean = latents[chosen]
        noise = torch.randn_like(clean)
        noisy = clean.lerp(noise, sigma.view(-1, 1, 1, 1, 1))
        timestep = sigma * pipeline.scheduler.config.num_train_timesteps
        return functional.mse_loss(transformer(noisy, timestep, text).sample, noise - clean)

    _fit(transformer, loss_at, recipe.steps)
