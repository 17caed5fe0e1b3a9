"""Keeps weights on the host. All but `auto` is diffusers' own offloading."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from vidbench.errors import Refusal
from vidbench.pipelines.parts import is_encoder, other_models_of
from vidbench.pipelines.patching import wrap
from vidbench.pipelines.target import Stage, Target
from vidbench.settings.declaring import Dependency
from vidbench.settings.model import Model
from vidbench.techniques.base import Option, Purpose, Technique
from vidbench.techniques.cudagraph import refuse_graphs

# `auto` leaves this free, for steps that need more than the first, such as sparse ones, and for the allocator's gaps.
SPARE_BYTES = 3 * 2**29


class Offload(Technique):
    fields = ("offload", "offload_stream")
    stage = Stage.OFFLOAD
    dependencies = (Dependency("offload", lambda level: level not in ("block", "leaf"), ("offload_stream",)),)
    tuning = (
        Option("block_offload", Purpose.SAVES_MEMORY, {"offload": "auto"}, 0, ("denoise", "decode")),
        Option("model_offload", Purpose.SAVES_MEMORY, {"offload": "model"}, 1, ("denoise", "decode")),
    )

    def stand_ins(self) -> dict[str, Any]:
        return {"offload_stream": False}

    def refuse_settings(self) -> None:
        settings = self.settings
        refuse_graphs("offload", settings)
        if self.settings.offload == "leaf" and settings.compile_mode != "none":
            raise Refusal(
                "offload = leaf interrupts every layer, which leaves nothing to compile. Use --offload block."
            )
        if settings.offload in ("auto", "block") and settings.compile_scope == "model":
            raise Refusal(
                f"offload = {settings.offload} acts between blocks, and cannot be compiled. Use --compile_scope blocks."
            )
        if self.settings.offload == "model" and settings.scope == "forward":
            raise Refusal("offload = model swaps whole models, and scope = forward runs only one. Use --offload auto.")

    def refuse_model(self, model: Model) -> None:
        if self.settings.offload == "model" and model.is_modular:
            raise Refusal("A modular pipeline has no offload by the model. Use --offload auto.")

    def apply(self, target: Target) -> None:
        from diffusers.hooks import apply_group_offloading

        pipeline, device = target.pipeline, target.device
        pipeline.to("cpu", silence_dtype_warnings=True)
        if self.settings.offload == "auto":
            _stream(target)
            return
        if self.settings.offload == "model":
            pipeline.enable_model_cpu_offload(device=device)
            return
        for transformer in target.transformers:
            apply_group_offloading(
                transformer,
                onload_device=device,
                offload_type=f"{self.settings.offload}_level",
                num_blocks_per_group=1,
                use_stream=self.settings.offload_stream,
            )
        for name, model in other_models_of(pipeline).items():
            # A VAE is small and is called once a frame or tile. An encoder nests its blocks too deep to go by block.
            if not is_encoder(name) or self.settings.scope == "forward":
                model.to(device)
            else:
                apply_group_offloading(model, onload_device=device, offload_type="leaf_level")


def _stream(target: Target) -> None:
    from vidbench.pipelines.residence import fetch_while_running, pin_execution_device, tensors_outside_blocks
    from vidbench.pipelines.streaming import Streamer

    pipeline, device = target.pipeline, target.device
    streamers = {transformer: Streamer(transformer, device, SPARE_BYTES) for transformer in target.transformers}

    def clear_the_card(keeping: object = None) -> None:
        for transformer, streamer in streamers.items():
            if transformer is not keeping:
                streamer.release()

    def alone(transformer: object, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with target.calls.turn, ExitStack() as after:
            clear_the_card(keeping=transformer)
            if target.calls.current is None:  # Nothing else would end its stay.
                after.callback(clear_the_card)
            return call(*args, **kwargs)

    def clearing_afterwards(_: object) -> ExitStack:
        (after := ExitStack()).callback(clear_the_card)
        return after

    for transformer in target.transformers:
        for tensor in tensors_outside_blocks(transformer):
            tensor.data = tensor.data.to(device)
        wrap(transformer, partial(alone, transformer))
    for name, model in other_models_of(pipeline).items():
        fetch_while_running(model, device) if is_encoder(name) else model.to(device)
    wrap(pipeline.vae, partial(alone, None), "decode")
    pin_execution_device(pipeline, device)
    target.calls.around_each(clearing_afterwards)
