import pytest
import torch

from runner.worker.probe import describe_machine


@pytest.fixture(scope="session", autouse=True)
def machine():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return describe_machine()
