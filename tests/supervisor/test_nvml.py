"""NVML readings, against a stand-in for the driver."""

from types import SimpleNamespace

import pynvml
import pytest

from runner.supervisor import nvml


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def test_a_missing_sensor_is_none_and_costs_no_other_reading(monkeypatch):
    for name in [name for name in dir(pynvml) if name.startswith("nvmlDeviceGet")]:
        monkeypatch.setattr(pynvml, name, unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", lambda card: 655_000)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda card: SimpleNamespace(gpu=0))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", lambda card: 0x4 | 0x40)
    sample = nvml.read_card(3, "card")
    assert (sample.gpu, sample.power_w, sample.utilization_percent) == (3, 655, 0)
    assert (sample.temperature_c, sample.memory_used_bytes) == (None, None)
    assert sample.throttle_reasons == ["power cap", "hardware thermal"]


def test_a_card_is_found_by_its_uuid(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: "card" if uuid == "GPU-ab" else unsupported())
    assert (nvml.open_card("ab"), nvml.open_card("cd")) == ("card", None)


@pytest.mark.parametrize(("listed", "others"), [([7], 0), ([7, 8], 1), ([9001], 0), ([9001, 9002], 1), ([], 0)])
def test_other_processes_are_counted_also_where_nvml_gives_the_hosts_ids(monkeypatch, listed, others):
    for name in [name for name in dir(pynvml) if name.startswith("nvmlDeviceGet")]:
        monkeypatch.setattr(pynvml, name, unsupported)
    processes = [SimpleNamespace(pid=pid) for pid in listed]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda card: processes)
    assert nvml.read_card(0, "card", own_pids=[7], own_ranks=1).other_processes == others


@pytest.mark.parametrize(
    "lack",
    [lambda patch, name: patch.setattr(pynvml, name, unsupported), lambda patch, name: patch.delattr(pynvml, name)],
)
def test_every_call_may_fail_or_be_absent(monkeypatch, lack):
    for name in [name for name in dir(pynvml) if name.startswith(("nvmlDeviceGet", "nvmlSystemGet", "nvmlInit"))]:
        lack(monkeypatch, name)
    assert (nvml.open_card("ab"), nvml.driver_version(), nvml.topology(["ab", "cd"])) == (None, None, None)
    sample = nvml.read_card(0, "card")
    assert {name for name in sample.__struct_fields__ if getattr(sample, name) is not None} == {"gpu", "node", "at"}
