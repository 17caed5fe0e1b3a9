"""The search's decisions. A stand-in for an H100 gives each run its time and memory, and no process starts."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import asdict, replace

from runner.preflight.planning import preflight
from runner.results.store.result import Cause, Check, CompileIncident
from runner.tuning.budget import Stopped
from runner.tuning.goal import Goal, parse_duration, parse_memory
from runner.tuning.report import candidate_records, tuning_report
from runner.tuning.search import Search
from runner.tuning.space import Space
from runner.tuning.trial import Measured
from runner.video_files import numbered
from tests.support.journals import stored_run
from tests.support.machines import with_gpus
from vidbench.errors import Refusal
from vidbench.settings.plan_file import Fit, PlanFile, encode_plan
from vidbench.settings.presets import load_preset
from vidbench.techniques import losses_of

MACHINE = with_gpus(4, installed=["flash_attn_interface"])
GIB = 2**30
# What each setting multiplies a step by, and the levels by which it moves the frames.
EFFECTS = {
    ("compile_mode", "default"): (0.8, 0),
    ("attention_provider", "fa3"): (0.8, 1),
    ("attention_provider", "fa3_fp8"): (0.7, 20),
    ("quantize", "fp8"): (0.8, 4),
    ("guidance", "batched"): (0.95, 0),
    ("ulysses_degree", 4): (0.25, 0),
    ("ulysses_degree", 2): (0.6, 0),
    ("offload", "auto"): (2, 0),
    ("step_cache", "sea"): (0.5, 1),
    ("step_cache", "mag"): (0.9, 30),
    ("sparse_attention", 0.5): (0.85, 10),
    ("sparse_attention", 0.25): (0.7, 30),
    ("sparse_attention", 0.125): (0.6, 60),
    ("step_cache", "first_block"): (0.4, 50),
}


class Card:
    """`skipping` gives the levels by which a plan's frames are off, times the steps that it computes."""

    def __init__(self, fault=lambda settings: {}, skipping=lambda plan: 10_000):
        self.now, self.fault, self.skipping, self.plans = 0.0, fault, skipping, []

    def measure(self, plan, name, stage, deadline):
        if deadline is None:
            return None
        settings = asdict(plan.actual)
        self.plans.append((stage, plan))
        effects = [effect for (key, value), effect in EFFECTS.items() if settings[key] == value]
        if threshold := settings["step_cache_threshold"]:
            effects.append((1 - threshold / 2, round(10 * threshold)))
        steps, computed = settings["num_inference_steps"], settings["computed_steps"]
        if plan.step_plan:
            computed = len(plan.step_plan.fit.computed)
        if stage != "screen" and (computed or steps < 30):
            levels = self.skipping(plan) // (computed or steps)
            effects.append((computed / steps if computed else 1, min(levels, 150)))
        denoise_s = 2.5 * settings["num_inference_steps"] * float(np.prod([factor for factor, _ in effects]))
        total_s = denoise_s + 4 + 2 * settings["vae_tiling"] + 3 * (settings["offload"] == "model")
        denoising = (2 if settings["offload"] == "auto" else 8 + 2 * (settings["guidance"] == "batched")) * GIB
        is_lossy = settings["quantize"] == "fp8" or settings["attention_provider"] == "fa3_fp8"
        check_s = 30 * settings["check"]
        wall_s = 45 + check_s + settings["repeats"] * total_s
        result = replace(
            stored_run(step_ms=[1]),
            status="ok" if self.now + wall_s <= deadline else "cancelled",
            settings=settings,
            effective=msgspec.to_builtins(plan.effective),
            world_size=plan.actual.world_size,
            total_s=total_s,
            denoise_s=denoise_s,
            repeat_s={"total": [total_s] * settings["repeats"], "denoise": [denoise_s] * settings["repeats"]},
            peak_denoise_memory_bytes=denoising,
            peak_memory_bytes=denoising if settings["vae_tiling"] else (17 if settings["vae_budget"] else 20) * GIB,
            decode_s=4,
            check_s=check_s,
            check=Check("unchecked" if not settings["check"] else "lossy" if is_lossy else "passed"),
        )
        for place in range(len(plan.requests)):
            frames = np.full((1, 4, 4, 3), sum(off for _, off in effects), np.uint8)
            np.save(numbered(Path(result.folder), "frames.npy", place), frames)
        if stage == "calibration":
            write_plan(Path(result.folder, "step-plan.json"), computed)
        self.now = min(self.now + wall_s, deadline)
        return Measured(replace(result, **self.fault(settings)), wall_s)


def write_plan(path, count):
    fit = Fit(list(range(count)), [], [])
    fit = replace(fit, weights=[[[0.0] * (1 + len(fit.history_at(step))) for step in range(30)]])
    names = {"family": "wan", "checkpoint": "", "fingerprint": "", "scheduler": "UniPCMultistepScheduler"}
    numbers = {"flow_shift": 0, "num_inference_steps": 30, "guidance_scale": 5, "noise_levels": [1.0] * 30}
    lists = {"loras": [], "fitted_on": [], "held_back": []}
    path.write_bytes(encode_plan(PlanFile(vidbench_step_plan=1, fit=fit, **names, **numbers, **lists)))


@pytest.fixture(autouse=True)
def no_hub_kernel(monkeypatch):
    monkeypatch.setattr("runner.preflight.machine.hub_kernel_problem", lambda _: "offline")


def search(card=None, fixed=None, preset="wan_stock", **limits):
    card, goal = card or Card(), Goal(**{"world_size": 1, "budget_s": 480} | limits)
    found = Search(Space(load_preset(preset), fixed or {}, MACHINE, goal), card.measure, lambda: card.now)
    found.run()
    assert card.now <= goal.budget_s
    assert [bool(record["lost_because"]) for record in candidate_records(found)].count(False) == bool(found.winner)
    return found


# These leave only FP8 and tiles of what is lossy.
ALL_STEPS = {"computed_steps": 0, "num_inference_steps": 30}
ALL_WORK = ALL_STEPS | {"step_cache": "none", "sparse_attention": 0.0}


def reasons(found):
    return {record["name"]: record["lost_because"] for record in candidate_records(found)}


def test_a_short_budget_reaches_the_fast_preset_from_stock():
    found, preset = search(), "wan_fast"
    assert replace(found.winner.candidate.plan.actual, repeats=3) == preflight(load_preset(preset), {}, MACHINE).actual
    assert (found.winner.latest.settings["num_inference_steps"], bool(found.untried)) == (30, True)
    assert "longer in screening" in reasons(found)["as given"]


@pytest.mark.parametrize(
    ("gib", "savers"), [(11, {"vae_tiling"}), (9, {"vae_tiling", "unbatched"}), (3, {"vae_tiling", "block_offload"})]
)
def test_a_memory_limit_adds_what_the_fullest_phase_needs(gib, savers):
    found = search(fixed=ALL_WORK, max_memory_bytes=gib * GIB, budget_s=9000, min_psnr_db=10)
    assert savers <= found.winner.candidate.options
    assert found.winner.latest.peak_memory_bytes <= gib * GIB
    assert reasons(found)["as given"].startswith("needs 20.0 GiB")


def test_the_limit_is_held_against_the_footprint_and_exact_savers_come_first():
    def footprint(settings):
        return {"peak_footprint_bytes": (18 if settings["vae_budget"] else 23) * GIB, "peak_reserved_bytes": 17 * GIB}

    found = search(Card(footprint), max_memory_bytes=22 * GIB, budget_s=1500)
    assert reasons(found)["as given"].startswith("needs 23.0 GiB")
    assert ("vae_strips" in found.winner.candidate.options, found.winner.latest.settings["vae_tiling"]) == (True, False)


def test_only_what_is_new_is_checked_in_screening_and_the_winner_always_is():
    found = search(max_memory_bytes=18 * GIB, budget_s=1500)
    assert [trial.screen.result.settings["check"] for trial in found.trials[:3]] == [False, True, False]
    assert {trial.full.result.check.verdict for trial in found.trials if trial.full} == {"passed"}
    assert found.winner.latest.check.verdict == "passed"


def test_every_layout_is_tried_and_the_best_wins():
    found = search(world_size=4, budget_s=1200)
    assert {trial.candidate.layout for trial in found.trials} == {
        "cfg2_ulysses2",
        "ulysses4",
        "cfg2_ring2",
        "ulysses2_ring2",
        "ring4",
    }
    assert found.winner.candidate.layout == "ulysses4"


@pytest.mark.parametrize(
    "fault",
    [
        {"status": "failed", "check": Check("failed")},
        {"check": Check("unchecked")},
        {"status": "failed", "error": Cause(0, "warmup", "Triton crashed")},
    ],
)
@pytest.mark.parametrize("from_steps", [0, 30], ids=["in screening", "only in full"])
def test_a_failed_or_unchecked_run_never_wins(fault, from_steps):
    card = Card(
        lambda settings: (
            fault if settings["compile_mode"] != "none" and settings["num_inference_steps"] >= from_steps else {}
        )
    )
    assert search(card, budget_s=3000).winner.candidate.plan.actual.compile_mode == "none"


def test_a_psnr_limit_gives_up_the_lossiest_option_first_and_admits_a_cache():
    found = search(fixed=ALL_STEPS, min_psnr_db=30, budget_s=9000)
    assert found.winner.lossy_options == {"fp8", "sea"}
    assert reasons(found)["fast +fp8 +fp8_attention"] == "has 20.5 dB, and the limit is 30 dB"


@pytest.mark.parametrize(("limit", "threshold"), [(30, 0), (27, 0.5), (23, 1.0)])
def test_a_caches_threshold_rises_until_the_psnr_limit_stops_it(limit, threshold):
    fixed = ALL_STEPS | {"attention_provider": "fa3", "sparse_attention": 0.0}
    winner = search(fixed=fixed, min_psnr_db=limit, budget_s=15000).winner.candidate.plan.actual
    assert (winner.step_cache, winner.step_cache_threshold) == ("sea", threshold)


def test_sparse_attention_is_made_milder_and_then_joins_a_cache():
    found = search(
        fixed=ALL_STEPS | {"attention_provider": "fa3", "step_cache_threshold": 0.0}, min_psnr_db=23, budget_s=15000
    )
    assert (found.winner.candidate.plan.actual.sparse_attention, found.winner.lossy_options >= {"sea"}) == (0.5, True)


def test_for_cost_replicas_and_a_batch_beat_a_layout_that_scales_badly(monkeypatch):
    monkeypatch.setitem(EFFECTS, ("batch_size", 2), (1.8, 0))
    monkeypatch.setitem(EFFECTS, ("batch_size", 4), (4.4, 0))
    quickest, cheapest = (search(world_size=2, budget_s=3000, for_cost=flag) for flag in (False, True))
    plans = [found.winner.candidate.plan.actual for found in (quickest, cheapest)]
    assert [(plan.world_size, plan.batch_size) for plan in plans] == [(2, 1), (1, 2)]
    assert "One replica was measured. 2 would make" in tuning_report(cheapest, "a", []).lead[1]


@pytest.mark.parametrize(("repeat", "is_mentioned"), [(0, True), (None, False)], ids=["timed", "in the warm-up"])
def test_a_loser_whose_time_includes_a_recompile_says_so(repeat, is_mentioned):
    recompile = CompileIncident(0, "decode", repeat, None, "forward", "size mismatch")
    found = search(Card(lambda settings: {"recompiles": [recompile] * (settings["compile_mode"] == "none")}))
    assert ("recompiled" in reasons(found)["as given"]) == is_mentioned


def test_the_report_has_the_code_for_the_winner_and_nothing_wins_unconfirmed():
    [code] = [one.verbatim for one in tuning_report(search(), "mine", []).sections if one.language == "python"]
    assert 'compile_mode="default"' in code
    assert search(budget_s=100).winner is None


def test_a_neighbour_stops_the_search():
    with pytest.raises(Stopped):
        search(Card(lambda settings: {"warnings": ["Another process was using GPU 0 in 9 of 9 readings."]}))


def test_a_flag_is_held_fixed():
    found = search(fixed={"compile_mode": "none"})
    assert {trial.candidate.plan.actual.compile_mode for trial in found.trials} == {"none"}


@pytest.mark.parametrize("preset", ["hunyuan_stock", "ltx_stock", "cogvideox_stock", "vace_stock", "wan_cfg2"])
def test_every_family_has_a_winner(preset):
    assert search(preset=preset, budget_s=900, world_size=2).winner.candidate.options >= {"compile"}


@pytest.mark.parametrize(
    ("fixed", "limits", "message"),
    [
        ({"weights": "random"}, {"min_psnr_db": 30}, "PSNR says nothing"),
        ({}, {"world_size": 8}, "need 8 GPUs"),
        ({"check": False}, {}, "needs check = true"),
        ({"scope": "denoise"}, {"max_memory_bytes": GIB}, "needs scope = pipeline"),
    ],
)
def test_refusals(fixed, limits, message):
    with pytest.raises(Refusal, match=message):
        search(fixed=fixed, **limits)


def test_limits_as_people_type_them():
    assert list(map(parse_memory, ["60", "60 GB", "1.5GiB"])) == [60 * 10**9, 60 * 10**9, 3 * 2**29]
    assert list(map(parse_duration, ["480", "8m", "8 min", "1h30m"])) == [480, 480, 480, 5400]
    for parse, typed in [
        (parse_memory, "lots"),
        (parse_memory, "0"),
        (parse_duration, "1h30"),
        (parse_duration, "-5m"),
    ]:
        with pytest.raises(Refusal, match="such as"):
            parse(typed)


EXACT_BUT_FOR_STEPS = {"attention_provider": "fa3", "quantize": "none", "sparse_attention": 0.0, "step_cache": "none"}


def by_the_way_of_skipping(plan):
    """29 dB allow 9 levels. So a plan needs 10 steps, and computed_steps 12."""
    return 95 if plan.step_plan else 115 if plan.actual.computed_steps else 400


def test_a_psnr_limit_finds_the_fewest_steps_calibrates_and_ends_with_the_frontier():
    card = Card(skipping=by_the_way_of_skipping)
    found = search(card, fixed=EXACT_BUT_FOR_STEPS, min_psnr_db=29, budget_s=9000)
    winner, held_back = found.winner, set(found.space.split.held_back)
    assert (len(winner.candidate.plan.step_plan.fit.computed), winner.held_back_psnr_db > 29) == (10, True)
    assert any(plan.actual.num_inference_steps == 12 for _, plan in card.plans)
    for stage, plan in card.plans:
        seen = [*plan.requests, *plan.held_back]
        prompts, seeds = ({getattr(one, name) for one in seen} for name in ("prompt", "seed"))
        assert (stage == "held back") == any(one.prompt in prompts or one.seed in seeds for one in held_back)
    fitted = {one.seed for stage, plan in card.plans if stage == "calibration" for one in plan.requests}
    assert not fitted & {one.seed for stage, plan in card.plans if stage != "calibration" for one in plan.requests}
    fitted_prompts = {one.prompt for stage, plan in card.plans if stage == "calibration" for one in plan.requests}
    assert fitted_prompts == {one.prompt for one in found.space.split.chosen_on}
    assert "held back" not in reasons(found)["as given"]
    [frontier] = [one for one in tuning_report(found, None, []).sections if one.title == "What each limit would buy"]
    outcomes = [row[-1] for row in frontier.table.rows]
    assert outcomes.index("wins") > 0 and set(outcomes[: outcomes.index("wins")]) == {"under your limit"}


def test_a_candidate_that_is_good_only_on_the_prompts_it_was_chosen_on_loses():
    def overfitted(plan):
        is_held_back = "lighthouse" not in plan.requests[0].prompt
        return 4000 if plan.step_plan and is_held_back else by_the_way_of_skipping(plan)

    found = search(Card(skipping=overfitted), fixed=EXACT_BUT_FOR_STEPS, min_psnr_db=29, budget_s=9000)
    assert found.winner.candidate.plan.actual.computed_steps == 12
    [(plan, reason)] = [pair for pair in reasons(found).items() if "a plan of" in pair[0]]
    assert plan == "fast +a plan of 11 steps" and reason.endswith("dB on the videos held back")


@pytest.mark.parametrize(("later", "steps"), [({}, 12), ({"check": Check("failed")}, 0)])
def test_a_tie_that_one_slow_process_made_is_run_again(later, steps):
    seen = []

    def slow_at_first(settings):
        """The cache takes 28 s and gives up less. Twelve steps take less, but 27.5 s in their first process."""
        if settings["step_cache"] == "sea":
            return {"total_s": 28.0}
        if settings["computed_steps"] > 12:
            return {"total_s": 40.0}
        if settings["computed_steps"] != 12 or card.plans[-1][0] != "full":
            return {}
        seen.append(settings)
        return later if len(seen) > 1 else {"total_s": 27.5}

    card = Card(slow_at_first, lambda plan: 115 if plan.actual.computed_steps else 4000)
    fixed = {"attention_provider": "fa3", "quantize": "none", "sparse_attention": 0.0}
    found = search(card, fixed=fixed, min_psnr_db=29, budget_s=12_000)
    assert found.winner.candidate.plan.actual.computed_steps == steps
    assert len(seen) > 1


def test_without_a_limit_on_quality_nothing_lossy_is_tried():
    search(card := Card(), max_memory_bytes=11 * GIB, budget_s=3000)
    assert not [plan for _, plan in card.plans if losses_of(plan.actual) or plan.actual.computed_steps]


def test_a_float16_decoder_is_tried_on_a_card_and_not_on_the_cpu():
    def is_tried(device):
        fixed = {"device": device, "dtype": "float32"}
        return "decoder" in Space(load_preset("shapes_stock"), fixed, MACHINE, Goal(1, 600)).options

    assert (is_tried("cuda"), is_tried("cpu")) == (True, False)
