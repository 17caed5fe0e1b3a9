"""Describes a diffusers video pipeline that is not in the catalogue, from the signature of its call."""

from pathlib import Path
from typing import Any

from runner.preflight.interpreter import Interpreter
from runner.preflight.machine import ask_probe
from vidbench.errors import Refusal
from vidbench.families.base import GENERIC
from vidbench.settings.catalogue import ANY_SHAPE, Component, Miniature, Model

# For each setting, the names under which pipelines take it.
_ARGUMENT_NAMES = {
    "prompt": ("prompt",),
    "negative_prompt": ("negative_prompt",),
    "height": ("height",),
    "width": ("width",),
    "num_frames": ("num_frames", "video_length", "frames"),
    "num_inference_steps": ("num_inference_steps",),
    "guidance_scale": ("guidance_scale",),
    "fps": ("frame_rate", "fps"),
    "image": ("image",),
    "last_image": ("last_image",),
}
_ESSENTIAL = ("num_frames", "height", "width", "num_inference_steps")
_UNPUBLISHED_DEFAULTS = {"dtype": "bfloat16", "fps": 16}
REQUIRED = "<required>"


def describe_pipeline(model_id: str, index: dict[str, Any], interpreter: Interpreter) -> Model:
    class_name = str(index.get("_class_name"))
    parameters = ask_probe(dict[str, dict[str, Any]], interpreter, "signatures", class_name)[class_name]
    if not parameters:
        raise Refusal(f"{model_id} is a {class_name}, which the installed diffusers does not have.")
    arguments = {setting: name for setting, names in _ARGUMENT_NAMES.items() for name in names if name in parameters}
    if missing := [setting for setting in _ESSENTIAL if setting not in arguments]:
        raise Refusal(f"{model_id} is a {class_name}, which takes no {missing[0]}. vidbench runs video pipelines.")
    if unmet := [
        name for name, default in parameters.items() if default == REQUIRED and name not in arguments.values()
    ]:
        raise Refusal(f"{model_id} is a {class_name}, which needs `{unmet[0]}`, and no setting gives that.")
    defaults = {
        setting: parameters[name] for setting, name in arguments.items() if isinstance(parameters[name], int | float)
    }
    if "guidance_scale" not in arguments and "guider" not in index:
        defaults["guidance_scale"] = 1.0
    return Model(
        model_id=model_id,
        title=Path(model_id).name,
        family=GENERIC,
        pipeline=Component(class_name, {}),
        components={name: Component(index[name][1], {}) for name in ("guider",) if name in index},
        defaults=_UNPUBLISHED_DEFAULTS | defaults,
        shape_rule=ANY_SHAPE,
        text_tokens=parameters.get("max_sequence_length") or 0,
        tiny=Miniature({}, {}),
        image="none" if "image" not in arguments else "required" if parameters["image"] == REQUIRED else "optional",
        in_catalogue=False,
        arguments=arguments,
    )
