"""Loads LoRAs and merges them into the weights, so that a step costs what it did and every technique works."""

import copy
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from runner.preflight.hub import hub_refusal
from runner.preflight.recipes import loras_of, only_weights_among
from vidbench.errors import Refusal
from vidbench.layers.unpacking import is_packed, merge_adapters
from vidbench.pipelines.parts import Pipeline
from vidbench.pipelines.patching import patched
from vidbench.pipelines.this_process import first_line
from vidbench.settings.loras import Lora
from vidbench.settings.schema import Settings

_OURS = "transformer."
_PREFIXES = (_OURS, "diffusion_model.", "lora_unet_", "unet.")


def load_loras(pipeline: Pipeline, settings: Settings) -> list[str]:
    """Gives warnings. On packed layers a LoRA stays a layer of its own, as in diffusers."""
    warnings = []
    for component, loras in loras_of(settings).items():
        transformer, names = getattr(pipeline, component), [f"lora_{number}" for number in range(len(loras))]
        for name, lora in zip(names, loras, strict=True):
            given = read_for_diffusers(file_of(lora, settings.cache_dir), transformer)
            warnings += match_layers(lora.source, given, type(pipeline), transformer)
            with patched(pipeline, "transformer", transformer):  # diffusers reaches no other without it.
                pipeline.load_lora_weights(given, adapter_name=name)
        transformer.set_adapters(names, [lora.strength for lora in loras])
        if not any(map(is_packed, transformer.modules())):
            merge_adapters(transformer)
    return warnings


@cache
def file_of(lora: Lora, cache_dir: str) -> str:
    if lora.is_local:
        path = Path(lora.source)
        return str(
            path / only_weights_among(lora.source, [one.name for one in path.iterdir()]) if path.is_dir() else path
        )
    owner, name, *inside = lora.source.split("/")
    repository = f"{owner}/{name}"
    try:
        file = "/".join(inside) or only_weights_among(repository, HfApi().list_repo_files(repository))
        return hf_hub_download(repository, file, cache_dir=cache_dir or None)
    except Refusal:
        raise
    except Exception as error:  # The client passes on those of its HTTP library and of Xet.
        raise hub_refusal(repository, "", error, "/".join(inside)) from error


def read_for_diffusers(path: str, transformer: nn.Module) -> str | dict[str, Tensor]:
    """diffusers converts most trainers' keys. Those of peft and DiffSynth have no prefix, and it would drop them."""
    with safe_open(path, "pt") as file:
        if "lora_adapter_metadata" in (file.metadata() or {}) and any(key.startswith(_OURS) for key in file.keys()):  # noqa: SIM118
            return path  # Its alphas are in the metadata.
    layers = {name for name, _ in transformer.named_modules()}
    weights = {re.sub(r"^base_model\.model\.|\.default(?=\.)", "", key): one for key, one in load_file(path).items()}
    if not any(key.startswith(_PREFIXES) for key in weights):
        is_ours = all(re.sub(r"\.(lora_\w+\.\w+|alpha)$", "", key) in layers for key in weights)
        weights = {f"{_OURS if is_ours else 'diffusion_model.'}{key}": one for key, one in weights.items()}
        if is_ours:
            weights = _with_scales_from_metadata(path, weights)
    return _without_alphas(weights) if all(key.startswith(_OURS) for key in weights) else weights


def _with_scales_from_metadata(path: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """peft keeps the alpha beside the file, and a model's `save_lora_adapter` inside it."""
    with safe_open(path, "pt") as file:
        inside = (file.metadata() or {}).get("lora_adapter_metadata")
    beside = Path(path).with_name("adapter_config.json")
    config = json.loads(inside or (beside.read_text() if beside.exists() else "{}"))
    if config.get("alpha_pattern") or config.get("use_rslora") or config.get("use_dora"):
        raise Refusal(f"{path} scales its layers unevenly. Save it with the pipeline's save_lora_weights.")
    if "lora_alpha" not in config:
        return weights
    downs = [key for key in weights if key.endswith(".lora_A.weight")]
    return weights | {key.replace("lora_A.weight", "alpha"): Tensor([config["lora_alpha"]]) for key in downs}


def _without_alphas(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    plain = {key.replace("lora_down", "lora_A").replace("lora_up", "lora_B"): one for key, one in weights.items()}
    for key in [key for key in plain if key.endswith(".alpha")]:
        alpha, up = float(plain.pop(key)), key.removesuffix("alpha") + "lora_B.weight"
        if up in plain:
            plain[up] = plain[up].float() * (alpha / plain[up].shape[1])
    return plain


def match_layers(source: str, given: str | dict[str, Tensor], pipeline_class: Any, transformer: nn.Module) -> list[str]:
    """Refuses a LoRA that would do nothing or is another model's, and warns of one that fits only in part."""
    if not hasattr(pipeline_class, "lora_state_dict"):
        raise Refusal(f"diffusers loads no LoRA into a {pipeline_class.__name__}.")
    model = type(transformer).__name__
    try:
        # The converters scale some tensors in place, and loading converts once more.
        converted = pipeline_class.lora_state_dict(copy.deepcopy(given))
    except (ValueError, KeyError, IndexError) as error:
        raise Refusal(f"The LoRA {source} matches no layer of {model}: {first_line(error)}") from error
    converted = converted[0] if isinstance(converted, tuple) else converted
    layers: dict[str, Any] = {_OURS + name: layer for name, layer in transformer.named_modules()}
    downs = {
        key.removesuffix(".lora_A.weight"): one for key, one in converted.items() if key.endswith(".lora_A.weight")
    }
    if not (matched := [name for name in downs if name in layers]):
        example = f" Its first key is {next(iter(converted))}." if converted else ""
        raise Refusal(f"The LoRA {source} matches no layer of {model}.{example}")
    for name in matched:
        layer, up = layers[name], converted.get(f"{name}.lora_B.weight", ())
        sides = (getattr(layer, "in_features", downs[name].shape[1]), getattr(layer, "out_features", len(up)))
        if (downs[name].shape[1], len(up)) != sides:
            raise Refusal(f"The LoRA {source} is for a model of another size: its {name} does not fit.")
    if unmatched := [name for name in downs if name not in layers]:
        return [f"{len(unmatched)} of the {len(downs)} layers of {source} are not in {model}, such as {unmatched[0]}."]
    return []
