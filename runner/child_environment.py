"""What the processes that vidbench starts inherit."""

import os

from vidbench.home import INSTALL_ROOT


def child_environment() -> dict[str, str]:
    """The environment in which `python -m runner…` finds this copy of vidbench, whatever the working folder holds."""
    search_path = [*filter(None, [os.environ.get("PYTHONPATH")]), str(INSTALL_ROOT)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(search_path), "PYTHONSAFEPATH": "1"}
