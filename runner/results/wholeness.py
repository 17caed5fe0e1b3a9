"""Checks the free-form parts of a stored result, so that a damaged one is refused at once and not when it is drawn."""

from typing import Any

import msgspec

from runner.results.result import Result
from runner.settings.schema import SETTINGS

# Only the types: another version may allow other values.
_STORED_TYPES: dict[str, Any] = {"gpus": list[int] | str, "env": dict[str, str]}


class _Settings(msgspec.Struct):
    """Those that every result has. One that came later was off in a run that lacks it."""

    model_id: str
    prompt: str
    negative_prompt: str
    height: int
    width: int
    num_frames: int
    num_inference_steps: int
    guidance_scale: float
    guidance_scale_2: float
    seed: int
    fps: int
    image: str
    control_video: str
    control_mask: str
    weights: str
    step_cache: str
    scope: str


class _Substitution(msgspec.Struct):
    setting: str
    used: Any


class _Effective(msgspec.Struct):
    model: str
    family: str
    device: str
    dtype: str
    attention_provider: str
    compile_mode: str
    num_frames: int
    height: int
    width: int
    num_inference_steps: int
    starts_from_image: bool
    gpus: list[int]
    substituted: list[_Substitution]
    size: str = ""
    weights: str = ""
    placement: str = ""
    nnodes: int = 1
    node_rank: int = 0
    model_class: str = ""
    parameters: int = 0
    flops_per_step: int | None = None
    compile_cache: str | None = None


class _Repeats(msgspec.Struct):
    denoise: list[float]
    total: list[float]


class _Source(msgspec.Struct):
    commit: str
    dirty: bool
    diff_sha256: str | None


class _Environment(msgspec.Struct):
    devices: list[str] = []
    sources: dict[str, _Source] = {}
    files: dict[str, str] = {}
    versions: dict[str, str | None] = {}
    variables: dict[str, str] = {}
    other_nodes: list[dict[str, Any]] = []


class _Whole(msgspec.Struct):
    settings: _Settings
    effective: _Effective
    repeat_s: _Repeats
    environment: _Environment


def check_whole(result: Result) -> Result:
    msgspec.convert(result, _Whole, from_attributes=True)
    for name, value in result.settings.items():
        if name in SETTINGS:
            try:
                msgspec.convert(value, _STORED_TYPES.get(name, SETTINGS[name].kind))
            except msgspec.ValidationError as error:
                raise ValueError(f"{error} - at `$.settings.{name}`") from None
    return result
