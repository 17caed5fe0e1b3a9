"""The kinds of run: how each starts, what it can measure, and what reports say of it."""

from dataclasses import dataclass

from vidbench.settings.schema import Settings


@dataclass(frozen=True)
class Kind:
    name: str
    # What the supervisor starts.
    module: str
    # vidbench's ranks load the model, under torchrun. Otherwise its steps, memory, settings and noise are unknown.
    has_ranks: bool
    # Its times can stand beside another run's, in a comparison, a gate or a trend.
    times_the_workload: bool
    # It makes the workload's videos itself, and so has their steps, their frames and a check.
    makes_the_videos: bool = False
    # Its settings alone start it again. Otherwise that takes its own command line.
    follows_from_settings: bool = True
    # Why it never has a verdict.
    unchecked_because: str = ""
    # Why it has no lines for `vidbench.apply`.
    unshippable_because: str = ""


BENCHMARK = Kind("benchmark", "runner.worker", has_ranks=True, times_the_workload=True, makes_the_videos=True)
DIAGNOSIS = Kind(
    "diagnosis",
    "runner.worker",
    has_ranks=True,
    times_the_workload=False,
    unchecked_because="A diagnosis has no output to check.",
    unshippable_because="It has not run a pipeline to its end.",
)
CALIBRATION = Kind(
    "calibration",
    "runner.worker",
    has_ranks=True,
    times_the_workload=False,
    follows_from_settings=False,
    unchecked_because="A calibration has no output to check.",
    unshippable_because="It made a step plan. Run that as step_plan.",
)
COMMAND = Kind(
    "command",
    "runner.engines.command",
    has_ranks=False,
    times_the_workload=True,
    makes_the_videos=True,
    unchecked_because="vidbench cannot look inside a command, so this run is unchecked.",
    unshippable_because="It is another program's run.",
)
LOAD_TEST = Kind(
    "load test",
    "runner.service.load_test",
    has_ranks=False,
    times_the_workload=True,
    follows_from_settings=False,
    unchecked_because="vidbench cannot look inside a server, and has checked only the shape of its videos.",
    unshippable_because="It measured a server.",
)


def kind_of(settings: Settings, is_calibration: bool = False, is_load_test: bool = False) -> Kind:
    if is_load_test:
        return LOAD_TEST
    if is_calibration:
        return CALIBRATION
    if settings.command:
        return COMMAND
    return DIAGNOSIS if settings.scope == "attention" else BENCHMARK
