"""Recognises a model from its id: a catalogue entry, or a folder or fine-tune by its configuration files."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.preflight.configs import Parts, Source, options_in, read_index, read_parts, unused_parts
from runner.preflight.generic import describe_pipeline
from runner.preflight.interpreter import Interpreter
from runner.preflight.siblings import guider_defaults, is_a_copy, is_alike, own_defaults
from runner.preflight.weight_files import Stored, describe_stored, files_in, select_files
from vidbench.errors import Refusal
from vidbench.families import FAMILIES, family_of_class
from vidbench.home import model_location
from vidbench.settings.catalogue import catalogue
from vidbench.settings.model import Component, Model
from vidbench.settings.schema import TRANSFORMER_FILES
from vidbench.settings.values import Values
from vidbench.traits import GENERIC


def find_model(stated: Values, interpreter: Interpreter) -> Model:
    """Where a folder's weights will be loaded, they must be whole, but for those that single files replace."""
    model_id, revision = model_location(stated["model_id"]), stated["revision"]
    listed = catalogue().get(model_id.lower())
    if listed and not revision:
        return listed
    is_folder = Path(model_id).is_absolute()
    if is_folder and revision:
        raise Refusal(f"revision is for a model on the hub, and {model_id} is a folder. Leave it out.")
    source = Source(model_id, stated["cache_dir"], revision)
    index = read_index(source)
    unused = unused_parts(str(index.get("_class_name")), stated["pipeline_args"])
    index = {name: value for name, value in index.items() if name not in unused}
    relatives = [model for model in catalogue().values() if model.pipeline.class_name == index.get("_class_name")]
    if relatives:
        model, relative = _describe_relative(source, index, relatives)
    else:
        model, relative = _describe_stranger(source, index, interpreter), None
    stored: dict[str, Stored] = {}
    if is_folder and stated["weights"] == "pretrained" and stated["size"] != "tiny":
        variant, stored = _measure_folder(Path(model_id), model, stated)
        model = replace(model, variant=variant, stored={name: one.parameters for name, one in stored.items()})
    if relative is None or is_a_copy(model, relative):
        return replace(model, title=listed.title, in_catalogue=True) if listed else model
    dtype = next((one.dtype for name, one in stored.items() if name.startswith("transformer")), None)
    return replace(model, defaults=own_defaults(model, dtype, interpreter), is_sibling=True)


def _describe_stranger(source: Source, index: dict[str, Any], interpreter: Interpreter) -> Model:
    model = describe_pipeline(source.model_id, index, interpreter)
    parts = read_parts(source, index, model.components)
    if "guider" in model.components:  # A modular pipeline may make its own.
        parts.components.setdefault("guider", model.components["guider"])
    model = _described_by_files(source, index, parts, model)
    model = replace(model, defaults=model.defaults | guider_defaults(model.components))
    if (family := family_of_class(model.pipeline.class_name)).name == GENERIC:
        return model
    model = replace(model, family=family.name, arguments=None, traits=family.traits)
    return replace(model, shape_rule=family.shape_rule(model))


def _describe_relative(source: Source, index: dict[str, Any], relatives: list[Model]) -> tuple[Model, Model]:
    # A modular checkpoint has components for other workflows too.
    known = relatives[0].components | relatives[0].encoders | relatives[0].preprocessors
    parts = read_parts(source, index, known if relatives[0].is_modular else index)
    _check_whole(source.model_id, parts.components, options_in(index))
    relative = max(relatives, key=lambda model: _likeness(model, parts.components, options_in(index)))
    model = _described_by_files(source, index, parts, relative)
    return replace(model, shape_rule=FAMILIES[model.family].shape_rule(model)), relative


def _described_by_files(source: Source, index: dict[str, Any], parts: Parts, like: Model) -> Model:
    return replace(
        like,
        model_id=source.model_id,
        title=Path(source.model_id).name,
        pipeline=Component(like.pipeline.class_name, options_in(index)),
        components=_with_known_sizes(parts.components),
        encoders=_with_known_sizes(parts.encoders),
        preprocessors=parts.preprocessors,
        has_safety_checker=like.has_safety_checker and index.get("enable_safety_checker", True),
        in_catalogue=False,
    )


def _check_whole(model_id: str, components: dict[str, Component], options: dict[str, Any]) -> None:
    """The second transformer makes the steps below `boundary_ratio`, and the first the others."""
    boundary = options.get("boundary_ratio") or 0
    needed = {"transformer": boundary < 1, "transformer_2": boundary > 0, "vae": True, "scheduler": True}
    if missing := [name for name, is_needed in needed.items() if is_needed and name not in components]:
        hint = ""
        if {"transformer", "transformer_2"} & components.keys() and missing[0].startswith("transformer"):
            hint = f" To run the other one alone, set boundary_ratio to {int(missing[0] == 'transformer')} there."
        raise Refusal(f"{model_id} is not a whole pipeline: its model_index.json has no {missing[0]}.{hint}")


def _with_known_sizes(parts: dict[str, Component]) -> dict[str, Component]:
    """A component that is configured like one in the catalogue is as large."""
    known = [one for model in catalogue().values() for one in (model.components | model.encoders).values()]
    return {
        name: replace(part, parameters=next((one.parameters for one in known if is_alike(part, one)), None))
        for name, part in parts.items()
    }


def _measure_folder(folder: Path, model: Model, stated: Values) -> tuple[str, dict[str, Stored]]:
    # A run may leave the encoders out, and then needs none of their files.
    files = files_in(folder)
    present = [*(name for name in model.encoders if (folder / name).is_dir()), *model.components]
    replaced = [part for name, part in TRANSFORMER_FILES.items() if stated[name]]
    present = [name for name in present if name not in replaced]
    selection = select_files(str(folder), files, present, stated["weight_variant"], folder.joinpath, model.encoders)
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
