"""Idle cards, against a stand-in for NVML."""

import pytest

from runner.results.store.folders import new_run_folder
from runner.results.store.journal import JournalWriter
from runner.supervisor import nvml, queue
from runner.supervisor.monitor import Recorder
from runner.supervisor.turn import check_idle_cards, wait_for_devices
from tests.support.journals import begin_run, live_run, opening_events
from vidbench.errors import Refusal

IDLE = {"utilization_percent": 0, "memory_used_bytes": 2**29, "other_processes": 0}


@pytest.fixture
def jobs(monkeypatch):
    """What other people's jobs change in each card's reading."""
    readings, read_card = {}, nvml.read_card
    monkeypatch.setattr(nvml, "ask_nvml", lambda *_: None)
    monkeypatch.setattr(nvml, "open_card", str)

    def read(gpu, card):
        reading = read_card(gpu, card)
        for name, value in (IDLE | readings.get(gpu, {})).items():
            setattr(reading, name, value)
        return reading

    monkeypatch.setattr(nvml, "read_card", read)
    return readings


def take_cards(on_waiting=None, **settings):
    folder = new_run_folder()
    with JournalWriter(folder) as journal:
        plan = begin_run(journal, folder, **settings)

        def record(event):
            journal.append(event)
            if journal.state.waiting_behind:
                on_waiting(journal.state.waiting_behind)

        check_idle_cards(plan)
        with queue.hold_ticket(folder.name, plan):
            placed = wait_for_devices(plan, folder.name, Recorder(journal.state, record, lambda: False))
    assert [gpu.uuid for gpu in placed.gpus] == [f"uuid-{index}" for index in journal.state.effective["gpus"]]
    return placed.actual.gpus


def test_auto_passes_over_other_peoples_cards_and_over_those_of_earlier_runs(jobs):
    jobs |= {0: {"other_processes": 1}, 2: {"memory_used_bytes": 2**35}, 3: {"utilization_percent": 99}}
    with live_run(gpus="1"):
        assert take_cards(gpus="Auto", ulysses_degree=2) == (4, 5)


def test_auto_is_refused_if_too_few_are_idle(jobs):
    jobs |= {gpu: {"other_processes": 1} for gpu in range(7)}
    with pytest.raises(Refusal, match=r"needs 2 idle GPUs.*--wait-idle"):
        take_cards(gpus="auto", ulysses_degree=2)
    assert take_cards(gpus="0") == (0,)


@pytest.mark.parametrize("gpus", ["auto", "6"])
def test_wait_idle_starts_once_a_job_has_left(jobs, gpus):
    jobs |= {gpu: {"other_processes": 1} for gpu in range(8)}
    waits = []
    assert take_cards(lambda behind: (waits.append(behind), jobs.pop(6, None)), gpus=gpus, wait_idle=True) == (6,)
    assert waits[0] == [queue.OTHER_JOBS]


def test_a_card_that_nvml_cannot_read_is_not_taken_for_idle(monkeypatch, tmp_path):
    monkeypatch.setattr(nvml, "open_card", lambda uuid: None)
    with pytest.raises(Refusal, match="NVML does not say"):
        check_idle_cards(opening_events(tmp_path, wait_idle=True)[0])
