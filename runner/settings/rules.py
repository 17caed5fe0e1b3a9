"""Settings that cannot work together, or with this model, on any machine."""

import os
import re
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from runner.errors import Refusal
from runner.settings.catalogue import Model
from runner.settings.resolve import DEPENDENT_SETTINGS
from runner.settings.schema import DEFAULTS, MAX_RANKS, Settings
from runner.settings.values import as_text

# The compile modes in which Inductor records CUDA graphs of its own, and the same modes without them.
GRAPHING_MODES = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}
SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY|CREDENTIALS?)($|_)", re.IGNORECASE)


def check_rules(settings: Settings, model: Model) -> None:
    _check_shape(settings, model)
    _check_effect(settings)
    _check_layout(settings, model)
    _check_graphs(settings)
    _check_files(settings)
    _check_variables(settings)


def _check_shape(settings: Settings, model: Model) -> None:
    rule = model.shape_rule
    for name, multiple, offset in (
        ("num_frames", rule.frames_multiple, 1),
        ("height", rule.pixels_multiple, 0),
        ("width", rule.pixels_multiple, 0),
    ):
        value = getattr(settings, name)
        below = value - (value - offset) % multiple
        if below != value:
            form = f"{offset} more than a multiple of {multiple}" if offset else f"a multiple of {multiple}"
            options = " or ".join(str(option) for option in (below, below + multiple) if option > 0)
            raise Refusal(f"{model.title} needs {name} to be {form}, and {value} is not. Use {options}.")


def _check_effect(settings: Settings) -> None:
    if settings.size == "tiny" and settings.weights == "pretrained":
        raise Refusal("The tiny size has no pretrained weights. Use --weights random, or --size full.")
    for name, (is_off, dependents) in DEPENDENT_SETTINGS.items():
        value = getattr(settings, name)
        for dependent in dependents:
            if is_off(value) and getattr(settings, dependent) != DEFAULTS[dependent]:
                raise Refusal(
                    f"{dependent} = {as_text(getattr(settings, dependent))} would do nothing while {name} is {value}. "
                    f"Change {name}, or leave {dependent} out."
                )


def _check_layout(settings: Settings, model: Model) -> None:
    ranks = settings.world_size
    if ranks > MAX_RANKS:
        raise Refusal(f"ring_degree × ulysses_degree is {ranks}, over the limit of {MAX_RANKS} ranks.")
    if ranks == 1:
        if settings.placement == "shared":
            raise Refusal("placement = shared needs several ranks. Add --ulysses_degree 2 or --ring_degree 2.")
        return
    if settings.ulysses_degree > model.heads:
        raise Refusal(
            f"Ulysses gives each rank at least one head, and this model has {model.heads}. "
            f"Use a ulysses_degree of {model.heads} or less, and ring_degree for the rest."
        )
    tokens = model.video_tokens(settings.num_frames, settings.height, settings.width)
    if tokens < ranks:
        raise Refusal(f"This shape has {tokens} tokens, too few for {ranks} ranks. Use a larger shape or fewer ranks.")


def _check_graphs(settings: Settings) -> None:
    if settings.cudagraph and settings.compile_mode in GRAPHING_MODES:
        raise Refusal(
            f"compile_mode {settings.compile_mode} records CUDA graphs itself, so cudagraph cannot capture it. "
            f"Use --compile_mode {GRAPHING_MODES[settings.compile_mode]}, or --cudagraph false."
        )
    if settings.placement == "shared" and (settings.cudagraph or settings.compile_mode in GRAPHING_MODES):
        raise Refusal(
            "placement = shared communicates through the host, which a CUDA graph cannot record. "
            "Use --cudagraph false with --compile_mode default or none."
        )


def _check_files(settings: Settings) -> None:
    source = settings.plugin.rpartition(":")[0]
    if source.endswith(".py"):
        if not Path(source).is_file():
            raise Refusal(f"The plugin file {source} does not exist.")
    elif source:
        package = source.partition(".")[0]
        if not package.isidentifier() or not (PathFinder.find_spec(package, [str(Path.cwd())]) or find_spec(package)):
            raise Refusal(f"The plugin module {source} is not installed. For a file, write {source}.py:function.")
    if settings.output_file:
        output = Path(settings.output_file)
        if output.suffix.lower() != ".mp4" or output.is_dir():
            raise Refusal(f"output_file must name an .mp4 file, such as {output.stem or 'video'}.mp4.")
        existing = next(folder for folder in output.parents if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise Refusal(f"output_file cannot be written, because {existing} is not a writable folder.")


def _check_variables(settings: Settings) -> None:
    for name, value in settings.env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise Refusal(f"env: {name!r} is not a valid environment variable.")
        if SECRET_NAME.search(name):
            raise Refusal(f"env is stored with the result, and {name} looks like a secret. Export it in the shell.")
        if name == "CUDA_VISIBLE_DEVICES":
            raise Refusal("env cannot choose the GPUs, because preflight must know them. Use the gpus setting.")
