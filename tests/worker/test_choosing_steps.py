"""Which steps a calibration computes, on made-up videos whose hard steps are known."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.worker.calibration.choosing import cheapest_steps
from runner.worker.calibration.fitting import Course
from vidbench.settings.step_plan import growing_gaps

STEPS = 20
LEVELS = [1 - step / STEPS for step in range(STEPS)]


def course(surprises):
    """Euler's steps. Each prediction is the one before it, and something new of the size given for that step."""
    noise, *news = torch.randn(STEPS + 1, 2, 512, generator=torch.Generator().manual_seed(0))
    predictions = torch.stack([size * new for size, new in zip(surprises, news, strict=True)]).cumsum(0)
    latents = [noise, *(noise - predictions.cumsum(0) / STEPS)]
    return Course(None, [], dict(enumerate(predictions)), latents)


@pytest.mark.parametrize("turns", [[0, 3, 8, 15], [0, 1, 5, 9, 13], [0, 2, 4, 10, 18]])
def test_it_computes_the_steps_at_which_the_prediction_turns(turns):
    assert turns != growing_gaps(STEPS, len(turns))
    assert cheapest_steps(course([step in turns for step in range(STEPS)]), LEVELS, len(turns), [], 0.03) == turns


def test_a_lower_floor_computes_earlier():
    early, late = (cheapest_steps(course([1] * STEPS), LEVELS, 6, [], floor) for floor in (0.03, 3))
    assert early != late and all(one <= other for one, other in zip(early, late, strict=True))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(3, STEPS - 1), st.sets(st.integers(1, STEPS - 1), max_size=2), st.sampled_from([0, 1]))
def test_it_keeps_the_count_the_first_step_and_every_restart(count, restarts, surprise):
    chosen = cheapest_steps(course([surprise] * STEPS), LEVELS, count, sorted(restarts), 0.03)
    assert chosen == sorted(set(chosen)) and len(chosen) == count
    assert {0, *restarts} <= set(chosen) <= set(range(STEPS))
