import gc
import os

import pytest
import torch

# Triton reads this when it is first imported, and diffusers imports it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from tests.support.checkpoints import save_checkpoint
from tests.support.group import started_cases
from tests.support.machines import NO_GPU


def pytest_collection_finish():
    torch.set_num_threads(1)  # The models are so small that a second thread would only spin.
    gc.freeze()  # With torch and diffusers loaded, a full collection takes half a second.


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton's bindings report a leak at exit.


@pytest.fixture(scope="session")
def probe_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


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
def wait_for_worker_cases(request, checkpoint, tmp_path_factory):
    """The `CASES` of the selected modules in tests/worker run in one torchrun group, while the other tests go on."""
    modules = {item.module for item in request.session.items if item.path.parent.name == "worker"}
    cases = {name: case for module in modules for name, case in getattr(module, "CASES", {}).items()}
    if not cases:
        yield None
        return
    # Inductor's scalar C++ builds much sooner than its vector code, which sweep_options covers.
    with started_cases(
        cases, NO_GPU, checkpoint, tmp_path_factory.mktemp("group"), TORCHINDUCTOR_VEC_ISA_OK="0"
    ) as wait:
        yield wait
