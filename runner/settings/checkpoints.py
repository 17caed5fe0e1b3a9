"""Recognises a model from its id: a catalogue entry, or a folder or fine-tune by its configuration files."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runner.errors import Refusal, nearest
from runner.redaction import redact, secrets_pattern
from runner.settings.catalogue import Component, Model, ShapeRule, catalogue
from runner.settings.generic import describe_pipeline
from runner.settings.interpreter import OWN_INTERPRETER, Interpreter


def find_model(model_id: str, cache_dir: str = "", interpreter: Interpreter = OWN_INTERPRETER) -> Model:
    if model_id.lower() in catalogue():
        return catalogue()[model_id.lower()]
    index = _read_config(model_id, "model_index.json", cache_dir)
    class_name = index.get("_class_name")
    relatives = [model for model in catalogue().values() if model.pipeline.class_name == class_name]
    if not relatives:
        return describe_pipeline(model_id, index, interpreter)
    components = {
        name: Component(index[name][1], _read_config(model_id, file, cache_dir))
        for name, file in _CONFIG_FILES.items()
        if index.get(name, [None, None])[1]
    }
    if missing := {"transformer", "vae", "scheduler"} - components.keys():
        raise Refusal(f"{model_id} is not a whole pipeline: its model_index.json has no {min(missing)}.")
    options = {key: value for key, value in index.items() if not key.startswith("_") and not isinstance(value, list)}
    relative = max(relatives, key=lambda model: _likeness(model, components, options))
    return replace(
        relative,
        model_id=model_id,
        title=Path(model_id).name,
        pipeline=Component(relative.pipeline.class_name, options),
        components=components,
        defaults=relative.defaults | ({} if "transformer_2" in components else {"guidance_scale_2": 0.0}),
        shape_rule=_shape_rule(relative, components),
        in_catalogue=False,
    )


_CONFIG_FILES = {
    "transformer": "transformer/config.json",
    "transformer_2": "transformer_2/config.json",
    "guider": "guider/guider_config.json",
    "vae": "vae/config.json",
    "scheduler": "scheduler/scheduler_config.json",
}


def _likeness(model: Model, components: dict[str, Component], options: dict[str, Any]) -> tuple[bool, int, int]:
    def agreement(ours: dict[str, Any], theirs: dict[str, Any]) -> int:
        return sum((ours.get(key) or None) == (value or None) for key, value in theirs.items())

    return (
        model.components.keys() == components.keys(),
        agreement(options, model.pipeline.config),
        agreement(components["transformer"].config, model.components["transformer"].config),
    )


def _shape_rule(relative: Model, components: dict[str, Component]) -> ShapeRule:
    """Wan has two VAEs, and a checkpoint's may not be its relative's."""
    if relative.family != "wan":
        return relative.shape_rule
    compression = components["vae"].config.get("scale_factor_spatial") or 8
    pixels = compression * components["transformer"].config["patch_size"][-1]
    return replace(relative.shape_rule, pixels_per_token=pixels, pixels_multiple=max(pixels, 16))


def _read_config(model_id: str, name: str, cache_dir: str) -> dict[str, Any]:
    path = Path(model_id, name) if Path(model_id).is_absolute() else _download(model_id, name, cache_dir)
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except OSError as error:
        raise Refusal(
            f"{path} cannot be read: {error.strerror}. model_id must be a folder that `save_pretrained` wrote."
        ) from None
    except ValueError as error:
        raise Refusal(f"{path} is damaged: {error}.") from None


@cache
def _download(model_id: str, name: str, cache_dir: str) -> Path:
    # Imported late, because it is slow and most runs never ask the hub.
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(model_id, name, cache_dir=cache_dir or None))
    except GatedRepoError:
        raise Refusal(f"{model_id} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except (OSError, ValueError) as error:
        known = [model.model_id for model in catalogue().values()]
        hint = nearest(model_id, known, "Check the name, the network and your access, or give a folder.")
        cause = redact(str(error).strip().partition("\n")[0], secrets_pattern())
        if isinstance(error, LocalEntryNotFoundError):
            cause = "it is offline or cannot be reached, and the file is not in the cache"
        raise Refusal(f"{model_id} is no folder, and the hub did not give its {name} ({cause}). {hint}") from None
