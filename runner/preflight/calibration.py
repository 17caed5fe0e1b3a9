"""Plans a calibration: which videos it is fitted on, and which it holds back."""

from collections.abc import Iterator
from itertools import count, cycle, islice

from msgspec.structs import replace

from runner.preflight.machine import Machine
from runner.preflight.notices import about_videos
from runner.preflight.plan import Plan, Seat, steps_per_repeat
from runner.preflight.planning import preflight
from vidbench.errors import Refusal
from vidbench.settings.presets import Preset
from vidbench.settings.prompts import Request
from vidbench.settings.values import Values

# Too few prompts are made again with further seeds.
_FITTED, _LEAST_HELD_BACK, _MOST_HELD_BACK = 8, 2, 4
_FIRST_FURTHER_SEED = 1000
# A sample of every step of every video stays in memory.
_MOST_STEPS = 100


def plan_calibration(preset: Preset, overrides: Values, machine: Machine, fits_on_all: bool = False) -> Plan:
    """With `fits_on_all` it holds back only seeds, for a caller that has prompts of its own to judge the plan on."""
    plan = preflight(preset, overrides | {"scope": "pipeline", "placement": "devices"}, machine)
    settings, steps = plan.actual, steps_per_repeat(plan.actual, plan.model)
    if settings.weights == "random":
        raise Refusal("Random weights cannot calibrate, since their videos are noise. Use --weights pretrained.")
    if steps > _MOST_STEPS:
        raise Refusal(f"These videos have {steps} steps, over the limit of {_MOST_STEPS}. Use computed_steps.")
    if not 0 < settings.computed_steps < steps:
        raise Refusal(
            f"Say in how many of the {steps} steps to compute, such as --computed_steps {max(steps // 3, 2)}."
        )
    prompts = list(dict.fromkeys(request.prompt for request in plan.requests))
    if len(prompts) < 2:
        raise Refusal("A calibration holds some prompts back, and so needs two or more. Give --prompts FILE.")
    held = prompts[-min(max(len(prompts) // 3, 1), _MOST_HELD_BACK) :]
    further_seeds, seeds = count(settings.seed + _FIRST_FURTHER_SEED), set[int]()

    def chosen(is_held: bool, videos: int) -> Iterator[Request]:
        """Each has a seed of its own, or the plan would be fitted to one noise."""
        among = [one for one in plan.requests if fits_on_all or (one.prompt in held) == is_held]
        for request in islice(cycle(among), videos):
            seeds.add(seed := next(further_seeds) if request.seed in seeds else request.seed)
            yield request._replace(seed=seed)

    fitted = list(chosen(False, _FITTED))
    held_back = list(chosen(True, 1 if fits_on_all else max(len(held), _LEAST_HELD_BACK)))
    return replace(
        plan,
        command=plan.command.replace("-m runner ", "-m runner calibrate ", 1) + " --output plan.json",
        requests=fitted,
        held_back=tuple(held_back),
        seat=Seat(variant="calibration"),
        notices=(
            *(one for one in plan.notices if one not in about_videos(plan.asked, settings, len(plan.requests))),
            f"It fits the plan on {len(fitted)} videos, and holds {len(held_back)} back.",
        ),
    )
