"""MiniMax-H3: a modular pipeline with one pass a step, and text, audio and video in one attention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from vidbench.families.base import KnownFamily, embed_text, layout_of
from vidbench.pipelines.parts import Pipeline, Transformer
from vidbench.traits import Traits, VideoLayout

if TYPE_CHECKING:
    from torch import Tensor, nn

    from vidbench.settings.model import Model
    from vidbench.settings.schema import Settings


class MiniMaxH3(KnownFamily):
    name = "h3"
    title = "MiniMax-H3"
    pipelines = ("MiniMaxH3ModularPipeline",)
    traits = Traits(
        guidance_modes=(),
        one_video_a_call=True,
        splits_tokens=True,
        first_step_differs=True,  # Only there do the video and the sound have the same timestep.
        steps_short=1,  # Its scheduler counts the noise levels, the last of which is no noise.
        lacks=("fuse_qk_norm", "fuse_gelu", "cudagraph"),
    )

    def synthetic_text(self, settings: Settings, model: Model) -> dict[str, Tensor]:
        """The text has no padding."""
        import torch
        from diffusers.modular_pipelines.minimax_h3.modular_pipeline import MINIMAX_H3_TEXT_TAG

        length = len(settings.prompt.split()) + 1
        states = embed_text(settings.prompt, length, model.transformer.config["text_dim"])[0]
        return {"prompt_embeds": states, "text_token_tags": torch.full((length,), MINIMAX_H3_TEXT_TAG)}

    def video_attentions(self, transformer: Transformer) -> list[nn.Module]:
        return []

    def video_layout(self, transformer: Transformer, arguments: dict[str, Any]) -> VideoLayout:
        """Keyframes come before the sound, and stay dense with it."""
        return layout_of(arguments["position_ids"][int(arguments["audio_indices"][-1]) + 1 :])

    def projection_groups(self, transformer: Transformer) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
        for block in transformer.transformer_blocks:
            yield block.attn, ("to_q", "to_k", "to_v")

    @contextmanager
    def reading_latents(self, pipeline: Pipeline, settings: Settings) -> Iterator[Callable[[Tensor], Tensor]]:
        """From a row for each patch to [1, channels, frames, height, width]."""
        _, down, across = pipeline.patch_size
        height, width = (side // pipeline.vae_spatial_compression_ratio for side in (settings.height, settings.width))

        def read(rows: Tensor) -> Any:
            patches = rows.view(1, -1, height // down, width // across, pipeline.vae_latent_channels, down, across)
            return patches.permute(0, 4, 1, 2, 5, 3, 6).flatten(5).flatten(3, 4)

        yield read
