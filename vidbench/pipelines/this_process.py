"""What this process can see of the cards and the attention kernels."""

import importlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch

from vidbench.attention.choice import HUB_FA3, KERNEL_FUNCTIONS
from vidbench.settings.hardware import Gpu, Hardware


def hub_kernel_problem() -> str:
    from vidbench.attention.providers import load_kernel_module

    try:
        load_kernel_module(HUB_FA3)
    except Exception as error:
        return first_line(error)
    return ""


def describe_gpus(kind: str) -> Iterator[Gpu]:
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


def import_problem(module: str) -> str | None:
    """Only an import shows that a build matches this torch."""
    try:
        # FA4 lives in a package named flash_attn, which then imports without FA2 in it.
        return None if hasattr(importlib.import_module(module), KERNEL_FUNCTIONS[module]) else "not installed"
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name in (module, module.partition(".")[0])
        return "not installed" if absent else f"does not import, {first_line(error)}"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


class OwnHardware(Hardware, frozen=True):
    """It imports a kernel only when asked about it."""

    def kernel_problem(self, module: str) -> str | None:
        return (hub_kernel_problem() or None) if module == HUB_FA3 else import_problem(module)


def own_hardware() -> OwnHardware:
    return OwnHardware(has_cpp_compiler=has_cpp_compiler(), versions=installed_versions(["sageattention"]))


def has_cpp_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def installed_versions(packages: Iterable[str]) -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
