import pytest

from tests.support.group import run_cases
from tests.support.machines import NO_GPU


@pytest.fixture(scope="session")
def outcomes(request, checkpoint, tmp_path_factory):
    """Of the `CASES` of the selected modules, which all run in one torchrun group."""
    modules = {item.module for item in request.session.items if item.path.parent.name == "worker"}
    cases = {name: case for module in modules for name, case in getattr(module, "CASES", {}).items()}
    # Inductor's scalar C++ builds much sooner than its vector code, which sweep_options covers.
    return run_cases(cases, NO_GPU, checkpoint, tmp_path_factory.mktemp("group"), TORCHINDUCTOR_VEC_ISA_OK="0")
