import pytest

from tests.support.group import run_cases
from tests.support.machines import NO_GPU


@pytest.fixture(scope="session")
def outcomes(request, checkpoint, tmp_path_factory):
    """The `CASES` of every selected module in this folder, run in one torchrun group."""
    modules = {item.module for item in request.session.items if item.path.parent.name == "worker"}
    cases = {name: case for module in modules for name, case in getattr(module, "CASES", {}).items()}
    return run_cases(cases, NO_GPU, checkpoint, tmp_path_factory.mktemp("group"))
