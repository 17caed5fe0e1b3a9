"""A transformer from one `.safetensors` or `.gguf` file, with the checkpoint's configuration."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from diffusers import GGUFQuantizationConfig

from runner.worker.building.classes import class_of
from vidbench.errors import Refusal
from vidbench.pipelines.this_process import first_line
from vidbench.settings.catalogue import Component


def load_single_file(path: str, part: Component, dtype: torch.dtype) -> Any:
    """A GGUF file stays packed, and each layer is unpacked as it runs."""
    model_class = class_of(part)
    if not hasattr(model_class, "from_single_file"):
        raise Refusal(f"diffusers cannot load a {part.class_name} from a single file.")
    packing = GGUFQuantizationConfig(compute_dtype=dtype) if path.endswith(".gguf") else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(part.config))
        try:
            model = model_class.from_single_file(path, config=folder, dtype=dtype, quantization_config=packing)
        except (ValueError, KeyError, NotImplementedError) as error:
            raise Refusal(f"{path} is not this model's {part.class_name}: {first_line(error)}") from error
    if missing := [name for name, weight in model.named_parameters() if weight.is_meta]:
        raise Refusal(f"{path} lacks {len(missing)} weights of this model's {part.class_name}, such as {missing[0]}.")
    return model
