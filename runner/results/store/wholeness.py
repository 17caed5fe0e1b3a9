"""Checks the free-form parts of a stored result, so that a damaged one is refused at once and not when it is drawn."""

from typing import Any

import msgspec

from runner.results.store.effective import Effective
from runner.results.store.result import Result
from vidbench.settings.schema import SETTINGS

# Only the types: another version may allow other values.
_STORED_TYPES: dict[str, Any] = {
    "gpus": list[int] | str,
    "env": dict[str, str],
    "lora": list[str],
    "lora_2": list[str],
    "seeds": list[int],
}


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


class _Effective(msgspec.Struct):
    """Those that every result has."""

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
    substituted: list[Any]


class _Repeats(msgspec.Struct):
    denoise: list[float]
    total: list[float]


class _Source(msgspec.Struct):
    commit: str
    dirty: bool
    diff_sha256: str | None


class _Environment(msgspec.Struct):
    devices: list[str] = []
    driver: str | None = None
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
    msgspec.convert(result.effective, Effective)
    for name, value in result.settings.items():
        if name in SETTINGS:
            try:
                msgspec.convert(value, _STORED_TYPES.get(name, SETTINGS[name].kind))
            except msgspec.ValidationError as error:
                raise ValueError(f"{error} - at `$.settings.{name}`") from None
    return result
