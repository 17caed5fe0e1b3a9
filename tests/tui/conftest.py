import time

import pytest


@pytest.fixture(autouse=True)
def plain_surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    time.tzset()


@pytest.fixture
def started(monkeypatch):
    """The plans that would have been started on GPUs that this machine lacks."""
    plans = []

    def start(some):
        plans.extend(some)
        return []

    for module in ("base", "starting"):
        monkeypatch.setattr(f"tui.screens.{module}.start_detached", start)
    return plans
