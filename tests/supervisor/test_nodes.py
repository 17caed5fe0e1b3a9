"""Two nodes on this machine, each with its own supervisor, torchrun and home."""

import os
import socket
import time
from pathlib import Path

import numpy as np

from runner import events
from runner.results.store.journal import JournalReader
from tests.support.checkpoints import WORKLOAD, plain_diffusers, relative_error
from tests.support.faults import on_this_device, processes_in, stalled_run
from tests.support.plugins import FAULT_STEP, plugin
from tests.support.program import QUICK, finish, start


def start_two_nodes(home, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    (home / "other").mkdir()
    (home / "other" / "cache").symlink_to(home / "cache")
    shared = (*flags, "--json", "--nnodes", 2, "--rdzv_endpoint", endpoint)
    return [
        start(*shared, "--node_rank", rank, env=os.environ | {"VIDBENCH_HOME": str(folder)})
        for rank, folder in enumerate([home, home / "other"])
    ]


def test_two_nodes_match_one_process_and_node_0_has_every_rank(home, checkpoint):
    workload = [word for name, value in WORKLOAD.items() for word in (f"--{name}", value)]
    flags = ["--model_id", checkpoint("wan"), *workload, "--device=cpu", "--dtype=float32", "--ulysses_degree=2"]
    nodes = start_two_nodes(home, *flags, "--repeats=1")
    (status, [result], _), (other_status, [other], _) = map(finish, nodes)
    assert (status, other_status, result["check"]["verdict"]) == (0, 0, "passed")
    folder = Path(result["folder"])
    assert relative_error(np.load(folder / "latents.npy"), plain_diffusers(checkpoint("wan"))) < 1e-4
    steps = [event for event in JournalReader(folder).catch_up() if isinstance(event, events.StepEnded)]
    assert sorted(step.rank for step in steps if step.repeat == 0) == [0, 0, 0, 1, 1, 1]
    assert (result["effective"]["nnodes"], other["labels"]) == (2, ["node 1 of 2"])


def test_node_0_names_a_node_that_dies(all_gone, without_a_model, home):
    first, second = start_two_nodes(home, *on_this_device("wan_ring2"), *QUICK, "--plugin", plugin("stall"))
    stalled_run()
    for process in processes_in(home / "other"):
        process.suspend()
    for process in processes_in(home / "other"):
        process.kill()
    died_at = time.time()
    second.communicate()
    status, [result], _ = finish(first)
    all_gone(died_at)
    assert (status, result["error"]["rank"], result["error"]["phase"]) == (1, 1, "denoise")
    assert result["error"]["message"].startswith("Node 1 has stopped answering")
    assert [len(steps) for steps in result["step_ms"]] == [FAULT_STEP]
