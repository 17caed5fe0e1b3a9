import os
import subprocess
import time

import pytest

from tests.support.faults import processes_in
from tests.support.program import wait_until


@pytest.fixture(params=range(int(os.environ.get("FAULT_ROUNDS", 1))))
def all_gone(home, record_property):
    """Waits until no process of a run is left, while one beside it lives. The benchmark reads how long that took."""
    bystander = subprocess.Popen(["sleep", "3600"])

    def wait(since):
        wait_until(lambda: {process.pid for process in processes_in(home)} <= {bystander.pid}, 60)
        record_property("gone_after_s", time.time() - since)
        assert bystander.poll() is None

    yield wait
    for process in processes_in(home):
        process.kill()
    bystander.wait()
