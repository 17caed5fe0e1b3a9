"""Work that a plugin moves out of the timed window still counts. A sleep is a floor, however slow the machine."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner import events
from runner.results.store.state import RunState
from runner.results.store.summarize import summarize
from runner.supervisor.run import opening_event
from runner.worker.benchmark import measure
from runner.worker.device import Device
from runner.worker.measure import leftovers
from runner.worker.measure.timeline import Timeline
from runner.worker.probe import describe_machine
from tests.support.group import plan_on_checkpoint
from tests.support.shifted_work import WORK_S, shifting

QUICK = {"check": False, "repeats": 2, "warmup_steps": 1, "num_inference_steps": 2}
# With the margin by which a thread may get ahead while a phase is being closed.
FLOOR_S = 0.7 * WORK_S


@pytest.fixture
def run(checkpoint, tmp_path):
    def in_this_process(name, plugin, **settings):
        plan, state = plan_on_checkpoint(describe_machine(), checkpoint(name), QUICK | settings | plugin), RunState()
        state.apply(opening_event(plan, tmp_path))
        measure(plan, Timeline(Device(plan.actual.device), 0, state.apply), tmp_path)
        state.apply(events.RunEnded("ok"))
        return summarize(state, tmp_path)

    return lambda name, plugin, **settings: in_this_process(name, {"plugin": shifting(plugin)}, **settings)


@pytest.mark.parametrize(
    ("name", "plugin"), [("wan", "remember_prompts"), ("ltx", "remember_prompts"), ("i2v", "remember_pictures")]
)
def test_remembering_what_was_encoded_gains_nothing(run, name, plugin):
    result = run(name, plugin)
    assert min(result.repeat_s["encode"]) >= WORK_S
    assert result.total_s == pytest.approx(result.encode_s + result.denoise_s)
    assert any("remembers what it has encoded" in warning for warning in result.warnings)


@pytest.mark.parametrize("scope", ["pipeline", "denoise"])
@pytest.mark.parametrize("plugin", ["in_the_reset", "in_a_thread", "in_a_pool", "in_a_lazy_result"])
def test_work_outside_the_call_counts_in_every_repeat(run, plugin, scope):
    assert min(run("wan", plugin, scope=scope).repeat_s["total"]) >= FLOOR_S


@pytest.mark.skipif(describe_machine().accelerator != "cuda", reason="needs a CUDA GPU")
@pytest.mark.parametrize("scope", ["pipeline", "denoise"])
def test_work_on_a_second_stream_counts(run, scope):
    assert min(run("wan", "on_a_second_stream", scope=scope).repeat_s["total"]) >= FLOOR_S


def test_a_pools_thread_is_waited_for_while_it_has_no_frame_of_its_work():
    """As before it gets a core, or in a function written in C."""
    waiting = leftovers.Leftovers(Device("cpu"))
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(hashlib.pbkdf2_hmac, "sha256", b"", b"", 10**6)
        assert waiting.finish([], call_s=600) > 0
        assert work.done()


def test_a_thread_that_never_ends_is_not_charged(monkeypatch):
    monkeypatch.setattr(leftovers, "_LEAST_PATIENCE_S", 0.01)
    waiting, lock = leftovers.Leftovers(Device("cpu")), threading.Lock()
    with lock:
        threading.Thread(target=lambda: lock.acquire()).start()
        assert waiting._wait_for_threads(0.01) == 0
        assert not waiting._busy_threads()
