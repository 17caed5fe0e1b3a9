"""Recognises a model from its id: a catalogue entry, or a folder or fine-tune by its configuration files."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from runner.preflight.generic import describe_pipeline
from runner.preflight.hub import hub_refusal
from runner.preflight.interpreter import OWN_INTERPRETER, Interpreter
from runner.preflight.siblings import guider_defaults, is_a_copy, is_alike, own_defaults
from runner.preflight.weight_files import Stored, describe_stored, files_in, select_files
from vidbench.errors import Refusal
from vidbench.families import FAMILIES, family_of_class
from vidbench.families.base import GENERIC
from vidbench.settings.catalogue import Component, Model, catalogue

_CONFIG_FILES = {
    "transformer": "config.json",
    "transformer_2": "config.json",
    "guider": "guider_config.json",
    "vae": "config.json",
    "scheduler": "scheduler_config.json",
}
_ENCODER_FILES = dict.fromkeys(("text_encoder", "text_encoder_2", "image_encoder"), "config.json")


class _Source(NamedTuple):
    model_id: str
    cache_dir: str
    revision: str


def find_model(
    model_id: str,
    cache_dir: str = "",
    interpreter: Interpreter = OWN_INTERPRETER,
    revision: str = "",
    weight_variant: str | None = None,
) -> Model:
    """With a `weight_variant`, which may be empty, a folder's weights must be whole, and are measured."""
    listed = catalogue().get(model_id.lower())
    if listed and not revision:
        return listed
    is_folder = Path(model_id).is_absolute()
    if is_folder and revision:
        raise Refusal(f"revision is for a model on the hub, and {model_id} is a folder. Leave it out.")
    source = _Source(model_id, cache_dir, revision)
    index = _read_config(source, "model_index.json")
    relatives = [model for model in catalogue().values() if model.pipeline.class_name == index.get("_class_name")]
    if relatives:
        model, relative = _describe_relative(source, index, relatives)
    else:
        model, relative = describe_pipeline(model_id, index, interpreter), None
        guider = _read_components(source, index, {"guider": _CONFIG_FILES["guider"]})
        model = replace(model, defaults=model.defaults | guider_defaults(guider))
        if (family := family_of_class(model.pipeline.class_name)).name != GENERIC:
            model = _described_by_files(source, index, replace(model, family=family.name, arguments=None))
    stored: dict[str, Stored] = {}
    if is_folder and weight_variant is not None:
        variant, stored = _measure_folder(Path(model_id), index, weight_variant)
        model = replace(model, variant=variant, stored={name: one.parameters for name, one in stored.items()})
    if relative is None or is_a_copy(model, relative):
        return replace(model, title=listed.title, in_catalogue=True) if listed else model
    dtype = next((one.dtype for name, one in stored.items() if name.startswith("transformer")), None)
    return replace(model, defaults=own_defaults(model, dtype, interpreter), is_sibling=True)


def components_in(index: dict[str, Any]) -> list[str]:
    """Of a model_index.json."""
    return [
        name for name, value in index.items() if isinstance(value, list) and value[1:2] != [None] and name[0] != "_"
    ]


def _describe_relative(source: _Source, index: dict[str, Any], relatives: list[Model]) -> tuple[Model, Model]:
    components = _read_components(source, index, _CONFIG_FILES)
    _check_whole(source.model_id, components, _options_in(index))
    relative = max(relatives, key=lambda model: _likeness(model, components, _options_in(index)))
    return _described_by_files(source, index, relative), relative


def _described_by_files(source: _Source, index: dict[str, Any], like: Model) -> Model:
    model = replace(
        like,
        model_id=source.model_id,
        title=Path(source.model_id).name,
        pipeline=Component(like.pipeline.class_name, _options_in(index)),
        components=_with_known_sizes(_read_components(source, index, _CONFIG_FILES)),
        encoders=_with_known_sizes(_read_components(source, index, _ENCODER_FILES)),
        in_catalogue=False,
    )
    return replace(model, shape_rule=FAMILIES[model.family].shape_rule(model))


def _options_in(index: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in index.items() if not key.startswith("_") and not isinstance(value, list)}


def _check_whole(model_id: str, components: dict[str, Component], options: dict[str, Any]) -> None:
    """The second transformer makes the steps below `boundary_ratio`, and the first the others."""
    boundary = options.get("boundary_ratio") or 0
    needed = {"transformer": boundary < 1, "transformer_2": boundary > 0, "vae": True, "scheduler": True}
    if missing := [name for name, is_needed in needed.items() if is_needed and name not in components]:
        hint = ""
        if {"transformer", "transformer_2"} & components.keys() and missing[0].startswith("transformer"):
            hint = f" To run the other one alone, set boundary_ratio to {int(missing[0] == 'transformer')} there."
        raise Refusal(f"{model_id} is not a whole pipeline: its model_index.json has no {missing[0]}.{hint}")


def _read_components(source: _Source, index: dict[str, Any], files: dict[str, str]) -> dict[str, Component]:
    present = [name for name in components_in(index) if name in files]
    return {name: Component(index[name][1], _read_config(source, f"{name}/{files[name]}")) for name in present}


def _with_known_sizes(parts: dict[str, Component]) -> dict[str, Component]:
    """A component that is configured like one in the catalogue is as large."""
    known = [one for model in catalogue().values() for one in (model.components | model.encoders).values()]
    return {
        name: replace(part, parameters=next((one.parameters for one in known if is_alike(part, one)), None))
        for name, part in parts.items()
    }


def _measure_folder(folder: Path, index: dict[str, Any], variant: str) -> tuple[str, dict[str, Stored]]:
    # A run may leave the encoders out, and then needs none of their files.
    files = files_in(folder)
    present = [name for name in components_in(index) if "encoder" not in name or (folder / name).is_dir()]
    selection = select_files(str(folder), files, present, variant)
    described = {
        name: describe_stored([folder / file for file in selection.files if file.startswith(f"{name}/")])
        for name in present
    }
    return selection.variant, {name: stored for name, stored in described.items() if stored}


def _likeness(model: Model, components: dict[str, Component], options: dict[str, Any]) -> tuple[bool, int, int]:
    def agreement(ours: dict[str, Any], theirs: dict[str, Any]) -> int:
        return sum((ours.get(key) or None) == (value or None) for key, value in theirs.items())

    return (
        model.components.keys() == components.keys(),
        agreement(options, model.pipeline.config),
        agreement(replace(model, components=components).transformer.config, model.transformer.config),
    )


def _read_config(source: _Source, name: str) -> dict[str, Any]:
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
def _download(source: _Source, name: str) -> Path:
    from huggingface_hub import hf_hub_download  # Late, because it is slow and most runs never ask the hub.
    from huggingface_hub.utils.tqdm import disable_progress_bars

    model_id, cache_dir, revision = source
    try:
        with disable_progress_bars():  # They would be drawn over the dashboard.
            return Path(hf_hub_download(model_id, name, cache_dir=cache_dir or None, revision=revision or None))
    except (OSError, ValueError) as error:
        raise hub_refusal(model_id, revision, error) from None
