"""torch.compile for the VAE's decoder."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from vidbench.errors import Refusal
from vidbench.settings.declaring import MEMORY, about
from vidbench.techniques.base import Option, Purpose, Stage, Technique

if TYPE_CHECKING:
    from vidbench.pipelines.target import Target
    from vidbench.settings.hardware import Gpu, Hardware


class VaeCompile(Technique):
    vae_compile: Annotated[bool, about(MEMORY, "Compile the whole decoder.")] = False

    stage = Stage.KERNELS
    part = "decoder"
    tuning = (Option("vae_compile", Purpose.EXTRA, {"vae_compile": True}, rank=3),)

    def refuse_hardware(self, gpus: tuple[Gpu, ...], hardware: Hardware) -> None:
        if not gpus and not hardware.has_cpp_compiler:
            raise Refusal("Compiling for the CPU needs a C++ compiler. Install g++, or use --vae_compile false.")

    def apply(self, target: Target) -> None:
        import torch

        from vidbench.layers.traceable_wan_decoder import make_wan_decoder_traceable

        decoder = target.pipeline.vae.decoder
        make_wan_decoder_traceable(decoder)
        decoder.forward = torch.compile(decoder.forward, dynamic=False)
