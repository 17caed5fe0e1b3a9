"""Readings from NVML. Any of its calls may be unsupported on a card or absent from a driver, and then gives None."""

from collections.abc import Collection
from itertools import combinations
from typing import Any

import pynvml

from runner.events import GpuSample

_THROTTLE_REASONS = {
    "application clocks": pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
    "power cap": pynvml.nvmlClocksEventReasonSwPowerCap,
    "hardware slowdown": pynvml.nvmlClocksEventReasonHwSlowdown,
    "software thermal": pynvml.nvmlClocksEventReasonSwThermalSlowdown,
    "hardware thermal": pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "power brake": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
}
_PCIE_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "one board",
    pynvml.NVML_TOPOLOGY_SINGLE: "one PCIe switch",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "several PCIe switches",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PCIe host bridge",
    pynvml.NVML_TOPOLOGY_NODE: "one NUMA node",
    pynvml.NVML_TOPOLOGY_SYSTEM: "across NUMA nodes",
}


def _ask(function: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, function)(*arguments)
    except (pynvml.NVMLError, AttributeError, UnicodeDecodeError):
        return None


def open_card(uuid: str) -> Any:
    """NVML numbers the cards its own way and ignores CUDA_VISIBLE_DEVICES, so they are found by UUID."""
    _ask("nvmlInit")
    return _ask("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}") or _ask("nvmlDeviceGetHandleByUUID", f"MIG-{uuid}")


def read_card(gpu: int, card: Any, own_pids: Collection[int] = (), own_ranks: int = 0) -> GpuSample:
    utilization = _ask("nvmlDeviceGetUtilizationRates", card)
    memory = _ask("nvmlDeviceGetMemoryInfo", card)
    throttling = _ask("nvmlDeviceGetCurrentClocksEventReasons", card)
    return GpuSample(
        gpu=gpu,
        utilization_percent=None if utilization is None else utilization.gpu,
        memory_used_bytes=None if memory is None else memory.used,
        memory_total_bytes=None if memory is None else memory.total,
        power_w=_watts(_ask("nvmlDeviceGetPowerUsage", card)),
        power_limit_w=_watts(_ask("nvmlDeviceGetEnforcedPowerLimit", card)),
        temperature_c=_ask("nvmlDeviceGetTemperature", card, pynvml.NVML_TEMPERATURE_GPU),
        sm_clock_mhz=_ask("nvmlDeviceGetClockInfo", card, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=_ask("nvmlDeviceGetClockInfo", card, pynvml.NVML_CLOCK_MEM),
        throttle_reasons=(
            None if throttling is None else [name for name, bit in _THROTTLE_REASONS.items() if throttling & bit]
        ),
        other_processes=_other_processes(card, own_pids, own_ranks),
    )


def _other_processes(card: Any, own_pids: Collection[int], own_ranks: int) -> int | None:
    """In a container NVML gives the host's process ids. Then only the count can tell."""
    processes = _ask("nvmlDeviceGetComputeRunningProcesses", card)
    if processes is None:
        return None
    ours = sum(process.pid in own_pids for process in processes)
    return max(0, len(processes) - (ours or own_ranks))


def driver_version() -> str | None:
    _ask("nvmlInit")
    version: str | None = _ask("nvmlSystemGetDriverVersion")
    return version


def topology(uuids: list[str]) -> str | None:
    """The kinds of link between these cards."""
    cards = [card for uuid in uuids if (card := open_card(uuid)) is not None]
    links = {_link(first, second) for first, second in combinations(cards, 2)}
    return ", ".join(sorted(link for link in links if link)) or None


def _link(first: Any, second: Any) -> str | None:
    nvlink = _ask("nvmlDeviceGetP2PStatus", first, second, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
    if nvlink == pynvml.NVML_P2P_STATUS_OK:
        return "NVLink"
    return _PCIE_PATHS.get(_ask("nvmlDeviceGetTopologyCommonAncestor", first, second))


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
