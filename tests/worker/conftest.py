import pytest


@pytest.fixture(scope="session")
def outcomes(wait_for_worker_cases):
    return wait_for_worker_cases()
