"""Answers preflight's questions about this environment, as one JSON line."""

import importlib
import os
import platform
import shutil
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import msgspec
import torch

from runner.settings.kernels import HUB_FA3, KERNEL_MODULES
from runner.settings.machine import Gpu, Machine

_PACKAGES = ("vidbench", "diffusers", "transformers", "accelerate", "triton", "flash-attn", "flash-attn-3", "fa3-fwd")


def describe_machine() -> Machine:
    accelerator = "cuda" if torch.cuda.is_available() else None
    return Machine(
        accelerator=accelerator,
        gpus=tuple(map(_describe_gpu, range(torch.cuda.device_count() if accelerator else 0))),
        unusable_gpu=None if accelerator else _why_gpu_is_unusable(),
        kernels={module: _import_problem(module) for module in KERNEL_MODULES},
        has_cpp_compiler=shutil.which(os.environ.get("CXX", "g++")) is not None,
        versions=_versions(),
    )


def hub_kernel_problem() -> str:
    from runner.worker.attention.providers import load_kernel_module

    try:
        load_kernel_module(HUB_FA3)
    except Exception as error:
        return _first_line(error)
    return ""


def _describe_gpu(index: int) -> Gpu:
    card = torch.cuda.get_device_properties(index)
    return Gpu(card.name, str(card.uuid), card.total_memory, (card.major, card.minor))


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
        importlib.import_module(module)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        return "not installed" if absent else f"does not import, {_first_line(error)}"
    return None


def _versions() -> dict[str, str | None]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "cuda": torch.version.cuda}
    if torch.cuda.is_available():
        versions["cudnn"] = str(torch.backends.cudnn.version())
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


if __name__ == "__main__":
    answer = describe_machine() if sys.argv[1] == "machine" else hub_kernel_problem()
    print("\n" + msgspec.json.encode(answer).decode())
