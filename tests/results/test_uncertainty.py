"""The intervals, in a seeded simulation with correlated steps and noise between processes."""

import numpy as np
import pytest

from runner.results.analysis.speedup import Speedup
from runner.results.analysis.uncertainty import PROCESS_NOISE, estimate, ratio_interval

TRIALS = 2000


def simulate(random, rounds, repeats, process_noise, factor):
    """Seconds by trial, round and repeat. Steps wander by 1% together, on across the repeats of a process."""
    wander = random.normal(0, 0.01, (TRIALS, rounds))
    steps = []
    for _ in range(repeats * 30):
        wander = 0.9 * wander + random.normal(0, 0.01 * (1 - 0.9**2) ** 0.5, wander.shape)
        steps.append(1 + wander)
    seconds = np.stack(steps, -1).reshape(TRIALS, rounds, repeats, 30).sum(-1)
    return (factor * seconds * random.normal(1, process_noise, (TRIALS, rounds, 1))).tolist()


def readings(rounds, repeats=3, process_noise=0.01, factor=1.0):
    random = np.random.default_rng(0)
    sides = [simulate(random, rounds, repeats, process_noise, scale) for scale in (1, factor)]
    intervals = (
        ratio_interval(*(estimate(side, PROCESS_NOISE["gpu"]) for side in trial)) for trial in zip(*sides, strict=True)
    )
    return np.array([Speedup(1, "total", interval).reading for interval in intervals])


@pytest.mark.parametrize(
    ("rounds", "repeats", "process_noise"), [(3, 3, 0.01), (3, 1, 0.01), (2, 3, 0.01), (3, 3, 0.05), (1, 3, 0.01)]
)
def test_identical_configurations_are_seldom_called_different(rounds, repeats, process_noise):
    assert np.mean(readings(rounds, repeats, process_noise) != "within noise") <= 0.05


@pytest.mark.parametrize(("factor", "reading"), [(1.05, "slower"), (0.95, "faster")])
def test_three_rounds_find_a_change_of_five_percent(factor, reading):
    assert np.mean(readings(3, factor=factor) == reading) >= 0.95


def test_steady_repeats_of_one_process_still_leave_the_allowance():
    steady = estimate([[10.0, 10.0, 10.0]], 0.01)
    assert ratio_interval(steady, steady) == pytest.approx((0.9727, 1.0281), abs=1e-4)
