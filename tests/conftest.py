import gc
import os
from pathlib import Path

import pytest
import torch

# Triton reads this when it is first imported, and diffusers imports it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from runner.preflight.interpreter import OWN_INTERPRETER
from runner.preflight.machine import ask_probe
from runner.worker.probe import call_signatures
from tests.support.checkpoints import save_checkpoint


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one process."""
    for item in items:
        if "outcomes" in item.fixturenames or "installed" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


def pytest_collection_finish():
    torch.set_num_threads(1)  # The models are so small that a second thread would only spin.
    gc.freeze()  # With torch and diffusers loaded, a full collection takes half a second.


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton's bindings report a leak at exit.


@pytest.fixture(scope="session")
def probe_cache(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    (cache := (base if worker_id == "master" else base.parent) / "cache").mkdir(exist_ok=True)
    return cache


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, probe_cache):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "cache").symlink_to(probe_cache)
    monkeypatch.setenv("VIDBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path / "home"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a small pretrained pipeline, by name."""
    root = tmp_path_factory.mktemp("checkpoints")

    def folder_of(name):
        if not (root / name).exists():
            save_checkpoint(name, root / name)
        return root / name

    return folder_of


@pytest.fixture(scope="session", autouse=True)
def signatures_from_this_process():
    """It has diffusers loaded already. The programs that the tests start ask the real probe."""

    def ask(answer_type, interpreter, question, *classes):
        if interpreter == OWN_INTERPRETER and question == "signatures":
            return call_signatures(*classes)
        return ask_probe(answer_type, interpreter, question, *classes)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("generic", "siblings"):
            patch.setattr(f"runner.preflight.{module}.ask_probe", ask)
        yield


@pytest.fixture
def without_a_model(monkeypatch):
    """On a GPU the ranks keep theirs, because what they leave on the card is part of the test."""
    if not torch.cuda.is_available():
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "support" / "modelless"), prepend=os.pathsep)
