"""Keeps weights on the host, with diffusers' own hooks."""

import torch
from diffusers.hooks import apply_group_offloading

from runner.settings.schema import Settings
from runner.worker.models.family import Pipeline, other_models_of, transformers_of


def offload(pipeline: Pipeline, settings: Settings, device: torch.device) -> None:
    pipeline.to("cpu", silence_dtype_warnings=True)
    if settings.offload == "model":
        pipeline.enable_model_cpu_offload(device=device)
        return
    for transformer in transformers_of(pipeline):
        apply_group_offloading(
            transformer,
            onload_device=device,
            offload_type=f"{settings.offload}_level",
            num_blocks_per_group=1,
            use_stream=settings.offload_stream,
        )
    for name, model in other_models_of(pipeline).items():
        # A VAE is small and is called once a frame or tile. An encoder nests its blocks too deep to offload by block.
        if name == "vae" or settings.scope == "forward":
            model.to(device)
        else:
            apply_group_offloading(model, onload_device=device, offload_type="leaf_level")
