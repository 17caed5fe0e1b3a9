import pytest

from runner import events
from runner.results.store.journal import JournalWriter
from runner.results.store.summarize import summarize
from tests.support.journals import MEMORY, begin_run, compared, stored_run

BUILT = events.Compiled(0, "warmup", None, 0, "forward", seconds=10, graphs=1)


def timed_reading(reasons=("power cap",), others=0):
    """A reading from NVML, and a timed phase around it."""
    sample = events.GpuSample(0, 100, 1, 2, 690, 700, 70, 1500, None, list(reasons), others)
    return [sample, events.PhaseEnded(rank=0, phase="encode", repeat=9, seconds=1, memory=MEMORY)]


def test_a_healthy_run_at_its_power_cap_has_no_warning_and_has_an_energy():
    in_warm_up = events.Recompiled(0, "warmup", None, 0, "forward", "size changed")
    result = stored_run("wan_fast", [1618, 1622, 1620], extra=[BUILT, in_warm_up, *timed_reading()])
    comparison = compared(result)
    [energy] = [figure for figure in comparison.figures if figure.key == "energy_j"]
    assert (result.warnings, energy.value(comparison.entries[0])) == ([], pytest.approx(690 * 19.2))


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (lambda: {"extra": [events.Recompiled(0, "denoise", 1, 2, "forward", "size changed")]}, "size changed"),
        (lambda: {"extra": [events.Compiled(0, "denoise", 0, 0, "forward", 9, 1)]}, "9.0 s of compiling"),
        (lambda: {"extra": [events.FellBack(0, "warmup", None, 0, "forward", "limit hit")]}, "eager: limit hit"),
        (lambda: {"compile_mode": "default"}, "built no graph"),
        (lambda: {"extra": timed_reading(["power cap", "hardware thermal"])}, "hardware thermal"),
        (lambda: {"extra": timed_reading(others=1)}, "Another process was using GPU 0"),
        (lambda: {"step_ms": [100, 102, 104]}, "Drift: denoising time changed by +4%"),
        (lambda: {"step_ms": [100, 120, 101]}, "High variance"),
        (lambda: {"profile": True}, "profiler"),
        (lambda: {"step_cache": "first_block", "weights": "random"}, "means nothing"),
    ],
)
def test_each_doubt_is_one_warning_with_its_cause(run, cause):
    [warning] = stored_run(**run()).warnings
    assert cause in warning


@pytest.mark.parametrize(("waits", "warned"), [((30, 5), ["Rank 1 straggles"]), ((6, 5), [])])
def test_the_straggler_is_the_rank_that_waits_least(tmp_path, waits, warned):
    with JournalWriter(tmp_path) as journal:
        begin_run(journal, tmp_path, "wan_ring2")
        for step in range(5):
            for rank, wait_ms in enumerate(waits):
                journal.append(events.StepEnded(rank, 0, step, 100, MEMORY, wait_ms))
    assert [warning[:16] for warning in summarize(journal.state, tmp_path).warnings] == warned


@pytest.mark.parametrize(
    ("settings", "step_ms", "is_warned"),
    [
        ({}, 1100, False),
        ({}, 900, True),
        ({"quantize": "fp8"}, 900, False),
        ({"quantize": "fp8"}, 400, True),
        ({"step_cache": "taylorseer"}, 400, False),
        ({"ulysses_degree": 4}, 400, False),
    ],
)
def test_beating_the_cards_peak_needs_a_declared_reason(settings, step_ms, is_warned):
    run = stored_run(step_ms=[step_ms] * 3, extra=[events.Observed({"flops_per_step": 10**15})], **settings)
    assert ["Too fast to be true" in warning for warning in run.warnings] == [True] * is_warned


@pytest.mark.parametrize(("mib", "warnings"), [(0, []), (10, ["A rank held 10.0 MiB more than memory_limit = 60GiB."])])
def test_a_footprint_over_the_limit_is_given_by_its_excess(mib, warnings):
    memory = events.Memory(2**30, 2**31, 2**29, footprint_bytes=60 * 2**30 + mib * 2**20)
    held = events.PhaseEnded(rank=0, phase="encode", repeat=9, seconds=1, memory=memory)
    assert stored_run(memory_limit="60GiB", extra=[held]).warnings == warnings
