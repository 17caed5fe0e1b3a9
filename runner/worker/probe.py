"""Answers preflight's questions about this environment, as one JSON line."""

import importlib
import inspect
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import msgspec
import torch

from runner.settings.generic import REQUIRED
from runner.settings.kernels import HUB_FA3, KERNEL_FUNCTIONS
from runner.settings.machine import Gpu, Machine
from runner.worker.origins import find_origins

_PACKAGES = (
    *("vidbench", "transformers", "accelerate", "triton"),
    *("flash-attn", "flash-attn-3", "fa3-fwd", "flash-attn-4", "sageattention"),
)


def describe_machine() -> Machine:
    found = torch.accelerator.current_accelerator(check_available=True)
    accelerator = found.type if found and found.type in ("cuda", "xpu") else None
    return Machine(
        accelerator=accelerator,
        gpus=tuple(_describe_gpus(accelerator)) if accelerator else (),
        unusable_gpu=None if accelerator else _why_gpu_is_unusable(),
        kernels={module: _import_problem(module) for module in KERNEL_FUNCTIONS if module != HUB_FA3},
        has_cpp_compiler=shutil.which(os.environ.get("CXX", "g++")) is not None,
        versions=_versions(),
        origins=find_origins(),
    )


def hub_kernel_problem() -> str:
    from runner.worker.attention.providers import load_kernel_module

    try:
        load_kernel_module(HUB_FA3)
    except Exception as error:
        return _first_line(error)
    return ""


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


def _describe_gpus(kind: str) -> Iterator[Gpu]:
    for index in range(torch.accelerator.device_count()):
        try:
            card = torch.get_device_module(kind).get_device_properties(index)
        except (AssertionError, RuntimeError):
            if not index:
                raise
            return  # That count is NVML's. With MIG on, CUDA opens one slice and none of the other cards.
        is_amd = torch.version.hip is not None
        capability = (card.major, card.minor) if kind == "cuda" and not is_amd else None
        multiprocessors = getattr(card, "multi_processor_count", None)
        yield Gpu(card.name, str(card.uuid), card.total_memory, capability, multiprocessors, is_amd)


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
        return f"torch cannot open it ({_first_line(error)}{hidden})"
    return "torch finds no CUDA device"


def _import_problem(module: str) -> str | None:
    """Only an import shows that a build matches this torch."""
    try:
        # FA4 lives in a package named flash_attn, which then imports without FA2 in it.
        return None if hasattr(importlib.import_module(module), KERNEL_FUNCTIONS[module]) else "not installed"
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name in (module, module.partition(".")[0])
        return "not installed" if absent else f"does not import, {_first_line(error)}"


def _versions() -> dict[str, str | None]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "cuda": torch.version.cuda}
    if torch.cuda.is_available():
        versions["cudnn"] = str(torch.backends.cudnn.version())
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    if torch.version.hip:
        versions["rocm"] = torch.version.hip
    # A checkout on PYTHONPATH hides the installed one, whose metadata is still found.
    return versions | {"diffusers": importlib.import_module("diffusers").__version__}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


if __name__ == "__main__":
    questions: dict[str, Callable[..., object]] = {
        "machine": describe_machine,
        "hub-kernel": hub_kernel_problem,
        "signatures": call_signatures,
    }
    answer = questions[sys.argv[1]](*sys.argv[2:])
    print("\n" + msgspec.json.encode(answer).decode())
