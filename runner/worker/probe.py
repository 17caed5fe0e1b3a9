"""Answers preflight's questions about this environment, as one JSON line."""

import importlib
import inspect
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch

from runner.preflight.generic import REQUIRED
from runner.preflight.machine import Machine
from runner.worker.origins import find_origins
from vidbench.attention.choice import HUB_FA3, KERNEL_FUNCTIONS
from vidbench.pipelines.this_process import (
    describe_gpus,
    first_line,
    has_cpp_compiler,
    hub_kernel_problem,
    import_problem,
    installed_versions,
)

_PACKAGES = (
    *("vidbench", "transformers", "accelerate", "triton"),
    *("flash-attn", "flash-attn-3", "fa3-fwd", "flash-attn-4", "sageattention"),
)


def describe_machine() -> Machine:
    found = torch.accelerator.current_accelerator(check_available=True)
    accelerator = found.type if found and found.type in ("cuda", "xpu") else None
    return Machine(
        accelerator=accelerator,
        gpus=tuple(describe_gpus(accelerator)) if accelerator else (),
        unusable_gpu=None if accelerator else _why_gpu_is_unusable(),
        kernels={module: import_problem(module) for module in KERNEL_FUNCTIONS if module != HUB_FA3},
        has_cpp_compiler=has_cpp_compiler(),
        versions=_versions(),
        origins=find_origins(),
    )


def call_signatures(*class_names: str) -> dict[str, dict[str, object]]:
    return {name: call_signature(name) for name in class_names}


def call_signature(class_name: str) -> dict[str, object]:
    """The parameters of a pipeline's call, with those defaults that are numbers. Empty if there is no such class."""
    import diffusers

    if not hasattr(diffusers, class_name):
        return {}
    parameters = list(inspect.signature(getattr(diffusers, class_name).__call__).parameters.values())[1:]
    return {
        one.name: REQUIRED if one.default is one.empty else one.default if type(one.default) in (int, float) else None
        for one in parameters
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    }


def _why_gpu_is_unusable() -> str | None:
    if not any(Path("/dev").glob("nvidia[0-9]*")):
        return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = "" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}"
        return f"torch cannot open it ({first_line(error)}{hidden})"
    return "torch finds no CUDA device"


def _versions() -> dict[str, str | None]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "cuda": torch.version.cuda}
    if torch.cuda.is_available():
        versions["cudnn"] = str(torch.backends.cudnn.version())
    versions |= installed_versions(_PACKAGES)
    if torch.version.hip:
        versions["rocm"] = torch.version.hip
    # A checkout on PYTHONPATH hides the installed one, whose metadata is still found.
    return versions | {"diffusers": importlib.import_module("diffusers").__version__}


if __name__ == "__main__":
    questions: dict[str, Callable[..., object]] = {
        "machine": describe_machine,
        "hub-kernel": hub_kernel_problem,
        "signatures": call_signatures,
    }
    answer = questions[sys.argv[1]](*sys.argv[2:])
    print("\n" + msgspec.json.encode(answer).decode())
