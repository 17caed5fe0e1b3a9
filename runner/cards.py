"""Finds NVIDIA cards through NVML. Any of its calls may be unsupported or absent, and then gives None."""

from functools import cache
from typing import Any

import pynvml


def ask_nvml(function: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, function)(*arguments)
    except (pynvml.NVMLError, AttributeError, UnicodeDecodeError):
        return None


def open_card(uuid: str) -> Any:
    """NVML numbers the cards its own way and ignores CUDA_VISIBLE_DEVICES, so they are found by UUID."""
    ask_nvml("nvmlInit")
    handles = (ask_nvml("nvmlDeviceGetHandleByUUID", f"{kind}-{uuid}") for kind in ("GPU", "MIG"))
    return next(filter(None, handles), None)


@cache
def reachable_uuids() -> list[str | None]:
    """The cards and MIG slices that this process may open. A Slurm job has its own, under the same numbers."""
    ask_nvml("nvmlInit")
    cards = [ask_nvml("nvmlDeviceGetHandleByIndex", index) for index in range(ask_nvml("nvmlDeviceGetCount") or 0)]
    slices = [
        ask_nvml("nvmlDeviceGetMigDeviceHandleByIndex", card, index)
        for card in filter(None, cards)
        for index in range(ask_nvml("nvmlDeviceGetMaxMigDeviceCount", card) or 0)
    ]
    return [ask_nvml("nvmlDeviceGetUUID", device) for device in filter(None, [*cards, *slices])]
