"""Calibrations, and runs with `computed_steps`: a computed step has its usual limit, a forecast its arithmetic."""

import pytest

from runner import events
from tests.support.checkpoints import load, relative_error
from tests.support.late_faults import planted
from vidbench.settings.plan_file import read_plan

PLAN = {"num_inference_steps": 7, "computed_steps": 3}
SOUND = {
    **{f"{name}-forecast": PLAN for name in ("wan", "a14b", "cogvideox", "hunyuan", "ltx2", "cosmos3", "h3")},
    "wan-forecast_ulysses": PLAN | {"ulysses_degree": 2},
    "wan-forecast_parallel": PLAN | {"guidance": "parallel"},
    "wan-forecast_traced": PLAN | {"compile_mode": "default", "guidance": "batched", "warmup_steps": 1},
    "wan-forecast_sparse": PLAN | {"sparse_attention": 0.5},
    "wan-forecast_bfloat16": PLAN | {"dtype": "bfloat16"},
}
CALIBRATION = PLAN | {"prompts": "shapes", "calibrates": True}
CASES = SOUND | {
    "a14b-calibration": CALIBRATION | {"ulysses_degree": 2},
    "ltx2-calibration": CALIBRATION,
    "wan-calibration_noisy": CALIBRATION | {"scheduler": "FlowMatchLCMScheduler"},
    "wan-forecast_wrong_block": PLAN | {"plugin": planted("block", "first")},
    "wan-forecast_crooked": PLAN | {"plugin": f"{__name__}:without_the_slope"},
    "wan-forecast_lazy": PLAN | {"plugin": f"{__name__}:computing_less"},
}


def tampering(pipeline, change):
    from vidbench.pipelines.calls import calls_of
    from vidbench.techniques.computed_steps import FORECASTER

    def after_a_pass(*_):
        if (calls := calls_of(pipeline)) and calls.current:
            change(calls.current.notes[FORECASTER])

    pipeline.transformer.register_forward_hook(after_a_pass)


def without_the_slope(pipeline):
    tampering(pipeline, lambda forecaster: forecaster._levels.update({0: [1.0] * 7}))


def computing_less(pipeline):
    tampering(pipeline, lambda forecaster: setattr(forecaster, "_computed", [0, 2]))


@pytest.mark.parametrize("name", SOUND)
def test_it_is_lossy_and_says_how_far_its_forecasts_are_from_stock(outcomes, name):
    check, timed = outcomes[name].check, [one for one in outcomes[name].events(events.StepEnded) if one.repeat == 0]
    computed = {one.step for one in timed if one.is_computed}
    assert (check.verdict, len(computed), "forecast" in [one.name for one in check.measures]) == ("lossy", 3, True)
    assert {one.step for one in check.steps if one.limit is not None} == computed
    forecasts = [one for one in check.steps if one.step not in computed]
    assert forecasts and all(one.error > 1e-4 and one.limit is None for one in forecasts)
    assert not [one for one in outcomes[name].events(events.CompileMessage) if one.repeat is not None]


@pytest.mark.parametrize("name", ["ulysses", "parallel", "traced"])
def test_ranks_and_compiling_change_nothing(outcomes, name):
    assert relative_error(outcomes[f"wan-forecast_{name}"].latents, outcomes["wan-forecast"].latents) < 1e-4


@pytest.mark.parametrize(("name", "missed"), [("wrong_block", "output"), ("crooked", "forecast"), ("lazy", "output")])
def test_the_plan_excuses_no_other_error(outcomes, name, missed):
    check = outcomes[f"wan-forecast_{name}"].check
    assert check.verdict == "failed"
    assert missed in [one.name for one in check.measures if one.limit is not None and one.error > one.limit]


def test_two_transformers_sound_and_several_ranks_calibrate_and_a_noisy_scheduler_is_refused(outcomes, checkpoint):
    two, with_sound = (
        read_plan(outcomes[f"{name}-calibration"].folder / "step-plan.json") for name in ("a14b", "ltx2")
    )
    (scheduler := load(checkpoint("a14b")).scheduler).set_timesteps(7)
    assert (two.fit.restarts, len(with_sound.fit.weights)) == ([int((scheduler.timesteps >= 875).sum())], 2)
    assert "cannot be calibrated" in (outcomes["wan-calibration_noisy"].folder / "error").read_text()
