"""What must hold for any input: of settings, of the event stream, and of the fold."""

import itertools
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner import events, framing
from runner.preflight.planning import preflight
from runner.results.store.state import RunState
from runner.results.store.summarize import summarize
from tests.support.journals import MEMORY, opening_events
from tests.support.machines import with_gpus
from vidbench.errors import Refusal
from vidbench.settings.declaring import as_text
from vidbench.settings.presets import load_preset
from vidbench.settings.schema import SETTINGS, SIZE_SETTINGS, TECHNIQUES
from vidbench.settings.values import parse_values

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

SCALARS = st.one_of(st.booleans(), st.integers(), st.floats(), st.text(max_size=300), st.dates())
ANY_VALUE = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=5), SCALARS, max_size=2)


def valid_values(name):
    setting = SETTINGS[name]
    if name in SIZE_SETTINGS:
        return st.sampled_from(["9GB", "7.5GiB"])
    if name in ("sparse_attention", "sparse_dense_steps"):
        return st.floats(0, 0.9)
    by_kind = {bool: st.booleans(), int: st.integers(1, 4), float: st.floats(1, 9), str: st.text(max_size=40)}
    return st.sampled_from(setting.choices) if setting.choices else by_kind[setting.kind]


SOME_SETTINGS = st.lists(
    st.sampled_from(
        [
            *(name for name in TECHNIQUES if name not in ("plugin", "step_plan")),
            "placement",
            "link_bandwidth",
            "prompt",
            "seed",
            "dtype",
            "scope",
        ]
    ),
    min_size=1,
    max_size=5,
).flatmap(lambda names: st.fixed_dictionaries({name: valid_values(name) for name in names}))


@settings(seeded, max_examples=600)
@given(st.sampled_from(list(SETTINGS)), ANY_VALUE)
def test_any_value_is_taken_or_refused_with_file_and_key(name, value):
    try:
        assert parse_values({name: value}, "mine.toml").keys() == {name}
    except Refusal as refusal:
        assert str(refusal).startswith(f"mine.toml: {name} cannot be")


@seeded
@given(SOME_SETTINGS, st.sampled_from([str, str.upper, str.title]), st.sampled_from("-_"), st.booleans())
def test_a_file_reads_the_same_however_it_is_typed(tmp_path, values, case, dash, from_windows):
    typed = {
        case(name).replace("_", dash): value if name == "prompt" else case(as_text(value)).replace("_", dash)
        for name, value in values.items()
    }
    text = msgspec.toml.encode(typed).decode()
    (tmp_path / "typed.toml").write_bytes((("\ufeff" + text.replace("\n", "\r\n")) if from_windows else text).encode())
    assert load_preset(str(tmp_path / "typed.toml")).layers == (values,)


@seeded
@given(SOME_SETTINGS, st.sampled_from(["wan_fast", "hunyuan_stock", "ltx_offload", "wan_cfg2_ulysses4"]))
def test_whatever_preflight_accepts_is_rerun_by_its_stored_settings(tmp_path, monkeypatch, values, preset):
    monkeypatch.setattr("runner.preflight.machine.hub_kernel_problem", lambda _: "offline")
    machine = with_gpus(8, installed=["flash_attn_interface"])
    try:
        plan = preflight(load_preset(preset), values, machine)
    except Refusal:
        return
    (tmp_path / "settings.toml").write_bytes(msgspec.toml.encode(plan.asked))
    assert preflight(load_preset(str(tmp_path / "settings.toml")), {}, machine).actual == plan.actual


MESSAGES = st.one_of(
    st.builds(events.Failed, st.integers(0, 63), st.just("denoise"), st.text()),
    st.builds(events.StepEnded, st.integers(0, 63), st.none(), st.integers(0, 99), st.floats(0, 1e9), st.just(MEMORY)),
)


@seeded
@given(st.lists(MESSAGES, max_size=8), st.lists(st.integers(0, 2000)))
def test_a_stream_gives_the_same_events_wherever_it_is_cut(sent, cuts):
    data, stream = b"".join(map(events.encode_event, sent)), framing.EventStream()
    pieces = [data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None])]
    assert [event for piece in pieces for event in stream.feed(piece)] == sent


@seeded
@given(MESSAGES, st.integers(0, 60), st.binary(max_size=8))
def test_a_damaged_line_is_an_event_or_a_value_error(event, place, noise):
    line = events.encode_event(event)
    with suppress(ValueError):
        assert all(
            isinstance(found, events.Message)
            for found in framing.EventStream().feed(line[:place] + noise + line[place:])
        )


def test_an_endless_line_is_refused_at_the_limit():
    with pytest.raises(ValueError, match="larger than the limit"):
        framing.EventStream().feed(b" " * (framing.MAX_EVENT_BYTES + 1))


@seeded
@given(st.lists(st.lists(st.floats(1, 1e6), max_size=6), min_size=4, max_size=4), st.randoms(use_true_random=False))
def test_the_fold_gives_the_slowest_ranks_steps_in_any_order_of_arrival(times, random):
    state = RunState()
    for event in opening_events(Path("run"), ulysses_degree=4)[1]:
        state.apply(event)
    arrivals, done = [rank for rank, steps in enumerate(times) for _ in steps], [0] * 4
    random.shuffle(arrivals)
    for rank in arrivals:
        state.apply(events.StepEnded(rank, 0, done[rank], times[rank][done[rank]], MEMORY))
        done[rank] += 1
        assert state.slowest_steps(0) == [max(steps[step] for steps in times) for step in range(min(done))]
    result = summarize(state, Path("run"))
    assert (result.step_ms or [[]], result.denoise_s) == ([list(map(max, zip(*times, strict=False)))], None)
