"""A run's `effective`, as a type. docs/results.md describes each field."""

from pathlib import Path
from typing import Any

import msgspec

from runner.load import Load
from vidbench.settings.prompts import Request, Row, each_request
from vidbench.settings.schema import Settings


class Substituted(msgspec.Struct, frozen=True):
    setting: str
    used: Any


class Effective(msgspec.Struct, frozen=True):
    """The defaults are for a run that has not got far enough to know, or that is older than the field."""

    model: str = ""
    family: str = ""
    size: str = ""
    weights: str = ""
    device: str = ""
    dtype: str = ""
    attention_provider: str = "stock"
    compile_mode: str = "none"
    cudagraph: bool = False
    tf32: bool = False
    placement: str = ""
    num_frames: int = 0
    height: int = 0
    width: int = 0
    num_inference_steps: int = 0
    steps_per_repeat: int | None = None
    starts_from_image: bool = False
    runs_encoders: bool | None = None
    gpus: list[int] = []
    nnodes: int = 1
    node_rank: int = 0
    substituted: list[Substituted] = []
    # What the prompts file held.
    prompt_texts: list[str] = []
    # Only if it held seeds, negative prompts or pictures too.
    prompt_rows: list[Row] = []
    demonstration: bool = False
    is_calibration: bool = False
    load: Load | None = None
    # Under a step plan.
    steps_to_compute: int | None = None
    # The workers observe these.
    model_class: str = ""
    parameters: int | None = None
    commit: str | None = None
    weight_variant: str | None = None
    # By LoRA, such as "lora 1" for the first of that setting.
    changed_tensors: dict[str, int] = {}
    flops_per_step: int | None = None
    attention_kernel: str | None = None
    compile_cache: str | None = None
    graphs_compiled: int = 0
    latent_shape: list[int] | None = None
    backend: str | None = None
    nccl_version: str | None = None
    nccl_transport: str | None = None
    bytes_per_repeat: int | None = None
    collectives_per_repeat: int | None = None
    # A fingerprint of the last video's initial noise.
    noise: str | None = None
    # Of a command: "clock", "measure", or the engine whose own timings were read.
    timed_by: str | None = None
    frames_compressed: bool = False
    # Of `bytes_per_repeat`, what travels while attention runs.
    hidden_bytes_per_repeat: int | None = None
    decode_bytes_per_repeat: int = 0
    # Only where a plugin encodes faster what it has seen before. No repeat's encoding counts as less.
    new_input_encode_s: float | None = None

    @property
    def steps(self) -> int:
        """Those that a repeat really makes, which a chunked pipeline does once for each chunk."""
        return self.steps_per_repeat or self.num_inference_steps


def requests_of(asked: Settings, facts: Effective) -> list[Request]:
    rows = facts.prompt_rows or [Row(prompt) for prompt in facts.prompt_texts or [asked.prompt]]
    return each_request(rows, asked.seeds or [asked.seed], asked.negative_prompt, Path(asked.image).name)


def as_it_ran(settings: dict[str, Any], facts: Effective) -> Settings:
    """With the kernel and the precision that really ran, and with every substitution made."""
    used = {change.setting: change.used for change in facts.substituted}
    return Settings.of(settings | used | {"attention_provider": facts.attention_provider, "dtype": facts.dtype})
