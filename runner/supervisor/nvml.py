"""Readings from NVML. Any of its calls may be unsupported on a card or absent from a driver, and then gives None."""

from collections.abc import Collection
from itertools import combinations
from typing import Any

import pynvml

from runner.cards import ask_nvml
from runner.cards import open_card as open_card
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


def read_card(gpu: int, card: Any, own_pids: Collection[int] = (), own_ranks: int = 0) -> GpuSample:
    utilization = ask_nvml("nvmlDeviceGetUtilizationRates", card)
    memory = ask_nvml("nvmlDeviceGetMemoryInfo", card)
    throttling = ask_nvml("nvmlDeviceGetCurrentClocksEventReasons", card)
    return GpuSample(
        gpu=gpu,
        utilization_percent=None if utilization is None else utilization.gpu,
        memory_used_bytes=None if memory is None else memory.used,
        memory_total_bytes=None if memory is None else memory.total,
        power_w=_watts(ask_nvml("nvmlDeviceGetPowerUsage", card)),
        power_limit_w=_watts(ask_nvml("nvmlDeviceGetEnforcedPowerLimit", card)),
        temperature_c=ask_nvml("nvmlDeviceGetTemperature", card, pynvml.NVML_TEMPERATURE_GPU),
        sm_clock_mhz=ask_nvml("nvmlDeviceGetClockInfo", card, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=ask_nvml("nvmlDeviceGetClockInfo", card, pynvml.NVML_CLOCK_MEM),
        throttle_reasons=(
            None if throttling is None else [name for name, bit in _THROTTLE_REASONS.items() if throttling & bit]
        ),
        other_processes=_other_processes(card, own_pids, own_ranks),
    )


def _other_processes(card: Any, own_pids: Collection[int], own_ranks: int) -> int | None:
    """In a container NVML gives the host's process ids. Then only the count can tell."""
    processes = ask_nvml("nvmlDeviceGetComputeRunningProcesses", card)
    if processes is None:
        return None
    ours = sum(process.pid in own_pids for process in processes)
    return max(0, len(processes) - (ours or own_ranks))


def driver_version() -> str | None:
    ask_nvml("nvmlInit")
    version: str | None = ask_nvml("nvmlSystemGetDriverVersion")
    return version


def topology(uuids: list[str]) -> str | None:
    """The kinds of link between these cards."""
    cards = [card for uuid in uuids if (card := open_card(uuid)) is not None]
    links = {_link(first, second) for first, second in combinations(cards, 2)}
    return ", ".join(sorted(link for link in links if link)) or None


def _link(first: Any, second: Any) -> str | None:
    nvlink = ask_nvml("nvmlDeviceGetP2PStatus", first, second, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
    if nvlink == pynvml.NVML_P2P_STATUS_OK:
        return "NVLink"
    return _PCIE_PATHS.get(ask_nvml("nvmlDeviceGetTopologyCommonAncestor", first, second))


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
