"""Reads a checkpoint's configuration files, from a folder or from the hub."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from runner.preflight.hub import hub_refusal
from vidbench.errors import Refusal
from vidbench.pipelines.parts import SAFETY_CHECKER
from vidbench.settings.model import Component, Model

_INDEX, _MODULAR_INDEX = "model_index.json", "modular_model_index.json"
_PREPROCESSORS = ("tokenizer", "processor", "feature_extractor")
# Names that checkpoints were published with before diffusers took the pipeline in.
_CLASS_NOW = {"Cosmos3OmniDiffusersPipeline": "Cosmos3OmniPipeline"}


class Source(NamedTuple):
    model_id: str
    cache_dir: str
    revision: str


class Parts(NamedTuple):
    """As in `Model`."""

    components: dict[str, Component]
    encoders: dict[str, Component]
    preprocessors: dict[str, Component]


def index_file(model: Model) -> str:
    return _MODULAR_INDEX if model.is_modular else _INDEX


def read_index(source: Source) -> dict[str, Any]:
    """A checkpoint that has both indices runs as the ordinary pipeline. A modular one's is brought to the same form."""
    try:
        index = _read_config(source, _INDEX)
    except Refusal as refusal:
        try:
            index = _read_config(source, _MODULAR_INDEX)
        except Refusal:
            raise refusal from None
    if (published := str(index.get("_class_name"))) in _CLASS_NOW:
        index["_class_name"] = _CLASS_NOW[published]
    return {
        name: _library_and_class(value) if isinstance(value, list) and name[0] != "_" else value
        for name, value in index.items()
    }


def unused_parts(pipeline_class: str, pipeline_args: Mapping[str, Any]) -> tuple[str, ...]:
    """LTX-2.5 is published with models that a call with a number of frames never runs."""
    if not pipeline_class.startswith("LTX2"):
        return ()
    enhancing = () if pipeline_args.get("enable_prompt_enhancement") else ("prompt_enhancer", "processor")
    return ("diffusion_decoder", "duration_head", *enhancing)


def _library_and_class(entry: list[Any]) -> list[Any]:
    """A modular pipeline that was saved without its weights names the class only as a hint."""
    if len(entry) != 3 or not isinstance(entry[2], dict):
        return entry
    if entry[1] is None and entry[2].get("pretrained_model_name_or_path"):
        return list(entry[2]["type_hint"])
    return entry[:2]


def components_in(index: dict[str, Any]) -> list[str]:
    """Of a model_index.json."""
    entries = {name: _library_and_class(value) for name, value in index.items() if isinstance(value, list)}
    return [name for name, entry in entries.items() if len(entry) == 2 and isinstance(entry[1], str) and name[0] != "_"]


def options_in(index: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in index.items() if not key.startswith("_") or key == "_blocks_class_name"}
    return {key: value for key, value in kept.items() if not _names_a_component(value)}


def _names_a_component(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(one is None or isinstance(one, str) for one in value)


def read_parts(source: Source, index: dict[str, Any], names: Collection[str]) -> Parts:
    parts = Parts({}, {}, {})
    for name in [one for one in components_in(index) if one in names and one != SAFETY_CHECKER]:
        library, class_name = index[name]
        if library == "transformers" and any(word in name for word in _PREPROCESSORS):
            parts.preprocessors[name] = Component(class_name, {}, library=library)
            continue
        file = "scheduler_config" if "scheduler" in name else "guider_config" if "guider" in name else "config"
        kind = parts.encoders if library == "transformers" else parts.components
        kind[name] = Component(class_name, _read_config(source, f"{name}/{file}.json"), library=library)
    return parts


def _read_config(source: Source, name: str) -> dict[str, Any]:
    path = Path(source.model_id, name) if Path(source.model_id).is_absolute() else _download(source, name)
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except OSError as error:
        raise Refusal(
            f"{path} cannot be read: {error.strerror}. model_id must be a folder that `save_pretrained` wrote."
        ) from None
    except ValueError as error:
        raise Refusal(f"{path} is damaged: {error}.") from None


@cache
def _download(source: Source, name: str) -> Path:
    from huggingface_hub import hf_hub_download  # Late, because it is slow and most runs never ask the hub.
    from huggingface_hub.utils.tqdm import disable_progress_bars

    model_id, cache_dir, revision = source
    try:
        with disable_progress_bars():  # They would be drawn over the dashboard.
            return Path(hf_hub_download(model_id, name, cache_dir=cache_dir or None, revision=revision or None))
    except (OSError, ValueError) as error:
        raise hub_refusal(model_id, revision, error) from None
