"""The layouts and options among which `tune` chooses. Where two set the same thing, the earlier one wins."""

from runner.settings.values import Values

# Each saves more than the one below it.
MEMORY_SAVERS: dict[str, Values] = {
    "block_offload": {"offload": "block", "offload_stream": True},
    "model_offload": {"offload": "model"},
    "unbatched": {"guidance": "stock"},
    "vae_tiling": {"vae_tiling": True},
    "encoders_offload": {"offload_encoders": True},
}
FOR_DECODING = ("encoders_offload", "vae_strips", "vae_tiling", "model_offload", "block_offload")
FOR_DENOISING = ("encoders_offload", "unbatched", "model_offload", "block_offload")

KERNELS: dict[str, Values] = {
    name: {"attention_provider": name} for name in ("fa4", "cudnn", "triton", "sage", "fa2", "flex")
}
# The lossiest first.
QUANTISED: dict[str, Values] = {"fp8_attention": {"attention_provider": "fa3_fp8"}, "fp8": {"quantize": "fp8"}}
# Only a PSNR limit bounds their error, and only a whole run shows their speed.
CACHES: dict[str, Values] = {name: {"step_cache": name} for name in ("first_block", "sea", "taylorseer", "pyramid")}
LOSSY = (*CACHES, "sage", *QUANTISED)

# The parts of the fast presets. A run is too dear to try them one by one, so they come in bundles.
FAST: dict[str, Values] = {
    "less_work": {
        "fuse_qkv": True,
        "scalar_timestep": True,
        "guidance": "batched",
        "trim_text": True,
        "trim_context": True,
        "share_first_attention": True,
        "tf32": True,
    },
    "kernel": {"attention_provider": "auto"},
    "compile": {"compile_mode": "default", "compile_fullgraph": True, "persistent_reductions": True},
    "fusion": {"fuse_qk_norm": True, "fuse_gelu": True},
    "decoder": {"vae_dtype": "float16", "vae_fuse": True},
}
EXTRAS: dict[str, Values] = {
    "cudagraph": {"cudagraph": True},
    "channels_last": {"vae_channels_last": True},
    "inductor_flags": {"inductor_flags": True},
    "vae_compile": {"vae_compile": True},
}
# Last to be tried, because it may compile for minutes, but applied before `compile`.
AUTOTUNE: dict[str, Values] = {"autotune": {"compile_mode": "max-autotune-no-cudagraphs"}}

# Applied last, because whether it can fit depends on what the others leave on the card.
STRIPS: dict[str, Values] = {"vae_strips": {"vae_budget": "8GB"}}

OPTIONS = MEMORY_SAVERS | CACHES | KERNELS | QUANTISED | AUTOTUNE | FAST | EXTRAS | STRIPS


def layouts(world_size: int) -> dict[str, Values]:
    """Every way to use the ranks, those with the least traffic first."""
    found = {}
    for passes in (2, 1):
        for ring in range(1, world_size + 1):
            ulysses, rest = divmod(world_size, passes * ring)
            if not rest:
                degrees = {"cfg": passes, "ulysses": ulysses, "ring": ring}
                name = "_".join(f"{kind}{degree}" for kind, degree in degrees.items() if degree > 1)
                guidance: Values = {"guidance": "parallel"} if passes == 2 else {}
                found[name] = {"ulysses_degree": ulysses, "ring_degree": ring} | guidance
    return dict(sorted(found.items(), key=lambda item: item[1]["ring_degree"]))
