import os

import pytest
import torch

# Triton reads this when it is first imported, and diffusers imports it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from tests.support.checkpoints import save_checkpoint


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
