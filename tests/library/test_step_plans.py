"""`computed_steps` and `step_plan` through `apply`, against plain diffusers with the forecasts written out."""

import diffusers
import msgspec
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vidbench
from tests.support.checkpoints import load, relative_error, request_of
from tests.support.plans import plan_file
from tests.support.service import FAST_PRESETS, abandon, applied
from vidbench.pipelines.parts import transformers_of
from vidbench.pipelines.schedulers import intercepting_updates
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset
from vidbench.settings.step_plan import growing_gaps

STEPS = {"num_inference_steps": 9}


def by_hand(folder, computed, restarts=(), **changes):
    """Stock computes every step, and the scheduler is given a line that levels off in those not `computed`."""
    stock, seen = load(folder), {}

    def on_the_line(scheduler, step, args, kwargs):
        now = len(history := seen.setdefault(id(scheduler), []))
        history.append(args[0])
        start = max(one for one in (0, *restarts) if one <= now)
        *_, before, last = [None] + [one for one in computed if start <= one <= now]
        levels, prediction = getattr(scheduler, "sigmas", scheduler.timesteps).double(), history[last]
        if last != now and before is not None:
            gaps = float((levels[now] - levels[last]) / (levels[last] - levels[before]))
            prediction = prediction + (history[last] - history[before]) * min(gaps, 0.6 if now < max(computed) else 0)
        return step(prediction, *args[1:], **kwargs)

    with intercepting_updates(stock, on_the_line):
        return request_of(stock, folder, **changes)


def noting_computed_steps(pipeline):
    steps = set()
    for transformer in transformers_of(pipeline):
        transformer.blocks[-1].register_forward_hook(lambda *_: steps.add(pipeline.scheduler.step_index or 0))
    return steps


@pytest.mark.parametrize("name", sorted(FAST_PRESETS.keys() - {"a14b"}))
def test_every_family_follows_the_straight_line(checkpoint, name):
    folder = checkpoint(name)
    pipeline = applied(folder, FAST_PRESETS[name], compile_mode="none", computed_steps=4)
    made, computed = request_of(pipeline, folder, **STEPS), growing_gaps(8 if name == "h3" else 9, 4)
    assert relative_error(made, by_hand(folder, computed, **STEPS)) < 1e-4
    assert relative_error(made, request_of(load(folder), folder, **STEPS)) > 1e-3


def test_the_sound_is_forecast_too(checkpoint):
    folder = checkpoint("ltx2")
    made = request_of(applied(folder, computed_steps=4), folder, field=1, **STEPS)
    assert relative_error(made, by_hand(folder, growing_gaps(9, 4), field=1, **STEPS)) < 1e-4


def test_no_forecast_reaches_from_one_transformer_to_the_next(checkpoint):
    folder = checkpoint("a14b")
    pipeline = applied(folder, "wan_fast", compile_mode="none", computed_steps=4)
    computed, changes = noting_computed_steps(pipeline), {"num_inference_steps": 20}
    made = request_of(pipeline, folder, **changes)
    handover = int((pipeline.scheduler.timesteps >= 875).sum())
    assert (len(computed), handover in computed, handover in growing_gaps(20, 4)) == (4, True, False)
    assert relative_error(made, by_hand(folder, sorted(computed), [handover], **changes)) < 1e-4


@pytest.mark.parametrize("scale", [1.0, 7.0])
def test_no_forecast_reaches_across_a_change_of_guidance(checkpoint, scale):
    def change_guidance(pipeline, step, timestep, tensors):
        if step == 4:
            pipeline._guidance_scale = scale
        return {}

    folder, changes = checkpoint("wan"), STEPS | {"callback_on_step_end": change_guidance}
    made = request_of(applied(folder, guidance="batched", computed_steps=4), folder, **changes)
    assert 5 not in growing_gaps(9, 4)
    assert relative_error(made, by_hand(folder, sorted([5, *growing_gaps(9, 4)]), [5], **changes)) < 1e-4


def test_each_request_gets_a_plan_for_its_own_steps_whatever_came_before(checkpoint):
    folder = checkpoint("wan")
    pipeline = applied(folder, computed_steps=4)
    abandon(pipeline, folder, pipeline.transformer.blocks[0], 5, **STEPS)
    for steps in (2, 4, 12):
        changes = {"num_inference_steps": steps}
        expected = by_hand(folder, growing_gaps(steps, 4), **changes)
        assert relative_error(request_of(pipeline, folder, **changes), expected) < 1e-4


@given(st.integers(3, 200), st.data())
def test_a_plan_computes_as_many_steps_as_asked_with_the_first_and_any_handover(steps, data):
    count, handover = data.draw(st.integers(2, steps - 1)), data.draw(st.integers(0, steps - 1))
    chosen = growing_gaps(steps, count, [handover])
    assert (len(set(chosen)), {0, handover} <= set(chosen), max(chosen) < steps) == (count, True, True)


def test_a_files_weights_are_those_of_the_latents_and_then_of_the_newest_predictions(checkpoint, tmp_path):
    folder, history = checkpoint("wan"), []

    def weighted(scheduler, step, args, kwargs):
        if scheduler.step_index in (None, 0, 2):
            history.insert(0, args[0])
        return step(0.05 * args[2] + sum(one * 0.7**age for age, one in enumerate(history, 1)), *args[1:], **kwargs)

    with intercepting_updates(stock := load(folder), weighted):
        expected = request_of(stock, folder, num_inference_steps=4)
    path = plan_file(folder, tmp_path / "plan.json")
    path.write_bytes(b"\xef\xbb\xbf" + msgspec.json.format(path.read_bytes()).replace(b"\n", b"\r\n"))
    pipeline = applied(folder, step_plan=str(path))
    path.unlink()
    assert relative_error(request_of(pipeline, folder, num_inference_steps=4), expected) < 1e-4


def test_a_plan_refuses_other_steps_and_schedulers_and_names_other_weights(checkpoint, tmp_path):
    folder = checkpoint("wan")
    path = str(plan_file(folder, tmp_path / "plan.json"))
    pipeline = applied(folder, step_plan=path)
    own = pipeline.scheduler
    for scheduler, steps, cause in (
        (own, 5, "has 4 steps, and the video has 5"),
        (diffusers.FlowMatchEulerDiscreteScheduler(), 4, "as its scheduler"),
        (type(own).from_config(own.config, flow_shift=2.2), 4, "other noise levels"),
    ):
        pipeline.scheduler = scheduler
        with pytest.raises(vidbench.RefusedSettings, match=cause):
            request_of(pipeline, folder, num_inference_steps=steps)
    with pytest.raises(vidbench.RefusedSettings, match="another family"):
        applied(checkpoint("ltx"), step_plan=path)
    other = load(folder)
    with torch.no_grad():
        other.transformer.proj_out.weight.mul_(1.1)
    with pytest.warns(UserWarning, match="calibrated on other weights"):
        vidbench.apply(other, step_plan=path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"computed":[0,2]', b'"computed":[1,2]', "computed steps do not fit"),
        (b'"computed":[0,2]', b'"computed":[0,9]', "computed steps do not fit"),
        (b'"computed":[0,2]', b'"computed":[0,1]', "weights do not fit"),
        (b"0.05", b"NaN", "malformed"),
        (b"0.05", b"1e999", "out of range"),
        (b'"vidbench_step_plan":1', b'"vidbench_step_plan":2', "vidbench_step_plan"),
        (b"{", b" " * 2_000_000 + b"{", "larger than the limit"),
    ],
    ids=range(7),
)
def test_a_damaged_plan_is_refused_with_its_cause(checkpoint, tmp_path, old, new, cause):
    path = plan_file(checkpoint("wan"), tmp_path / "plan.json")
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(vidbench.RefusedSettings, match=cause):
        applied(checkpoint("wan"), step_plan=str(path))


def test_wan_fastest_computes_the_steps_whose_quality_was_measured():
    assert growing_gaps(30, merge(load_preset("wan_fastest").layers)["computed_steps"]) == [0, 1, 3, 5, 9, 14, 20, 27]
