"""Keeps weights on the host."""

import torch
from diffusers.hooks import apply_group_offloading

from runner.settings.schema import Settings
from runner.settings.weighing import is_encoder
from runner.worker.models.family import Pipeline, other_models_of, transformers_of
from runner.worker.residence import fetch_while_running


def offload_encoders(pipeline: Pipeline, device: torch.device) -> None:
    for name, model in other_models_of(pipeline).items():
        if is_encoder(name):
            fetch_while_running(model.to("cpu"), device)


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
