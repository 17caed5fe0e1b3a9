"""Wan VACE: Wan with a second stack of blocks, which turns a control video into hints."""

from typing import Any

from torch import nn

from runner.settings.media import read_frames
from runner.settings.schema import Settings
from runner.worker.attention.mesh import Mesh
from runner.worker.attention.splitting import split_arguments
from runner.worker.models.family import Transformer
from runner.worker.models.wan import Wan


class Vace(Wan):
    def extra_arguments(self, settings: Settings) -> dict[str, Any]:
        # Resized here, because the pipeline would take the shape of its output from the control video.
        size = (settings.width, settings.height)
        files = {"video": settings.control_video, "mask": settings.control_mask}
        frames = {name: read_frames(path, settings.num_frames, size) for name, path in files.items() if path}
        return super().extra_arguments(settings) | frames

    def blocks(self, transformer: Transformer) -> list[nn.Module]:
        return [*transformer.vace_blocks, *transformer.blocks]

    def split_tokens(self, transformer: Transformer, mesh: Mesh) -> None:
        super().split_tokens(transformer, mesh)
        split_arguments(transformer.vace_blocks[0], mesh, "hidden_states", "control_hidden_states")
