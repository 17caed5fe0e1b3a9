"""Several ranks under the user's own torchrun."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from vidbench.attention.mesh import Mesh, join_mesh
from vidbench.errors import Refusal
from vidbench.pipelines.parts import Pipeline, transformers_of
from vidbench.settings.schema import Settings

_NOISE_AND_PROMPT = ("hidden_states", "encoder_hidden_states", "vision_tokens", "input_ids")
_SAMPLED_VALUES = 4096
# Far above what rounding does to an encoder's output, and far below another seed or prompt.
_SAME_WITHIN = 0.02


def join(settings: Settings, device: torch.device) -> Mesh:
    """With a multiple of the layout's ranks, each set of neighbours makes videos of its own."""
    ranks = dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", 1))
    if ranks % settings.world_size:
        raise Refusal(
            f"These settings need {settings.world_size} ranks, and this program has {ranks}. "
            f"Start it with torchrun --nproc-per-node {settings.world_size}."
        )
    if not dist.is_initialized():
        dist.init_process_group(dist.get_default_backend_for_device(device))
    mesh = join_mesh(settings, nullcontext, device)
    mesh.greet()
    return mesh


@contextmanager
def requiring_the_same_request(mesh: Mesh, pipeline: Pipeline) -> Iterator[None]:
    """Ranks with different noise or prompts would mix their shares into a wrong video, and nothing would fail."""
    passes = 0

    def compare(_: nn.Module, args: Any, arguments: dict[str, Any]) -> None:
        nonlocal passes
        passes += 1
        if passes > 2 or args:  # The second may have the negative prompt.
            return
        given = tree_leaves([arguments.get(name) for name in _NOISE_AND_PROMPT])
        samples = torch.stack([_sample(one) for one in given if isinstance(one, Tensor)])[None]
        for group in (mesh.everyone, mesh.guidance):
            samples = group.gather(samples, 0, [len(samples)] * group.size) if group.size > 1 else samples
        if ((samples - samples[0]).norm(dim=2) > _SAME_WITHIN * samples[0].norm(dim=1)).any():
            raise ValueError(
                "The ranks were asked for different videos. Give each the same arguments, and a generator with the "
                "same seed."
            )

    with ExitStack() as hooks:
        for transformer in transformers_of(pipeline):
            hooks.enter_context(transformer.register_forward_pre_hook(compare, with_kwargs=True, prepend=True))
        yield


def _sample(states: Tensor) -> Tensor:
    """As many values whatever the shape. A place beyond the end takes the value at its remainder."""
    places = torch.arange(_SAMPLED_VALUES, device=states.device) * (states.numel() // _SAMPLED_VALUES | 1)
    return states.flatten()[places % states.numel()].float()
