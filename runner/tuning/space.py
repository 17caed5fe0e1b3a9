"""Turns a choice of layout and options into a plan, leaving out what cannot run here or would change nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from runner.preflight.calibration import plan_calibration
from runner.preflight.interpreter import interpreter_of
from runner.preflight.machine import Machine, as_seen_by
from runner.preflight.plan import Plan
from runner.preflight.planning import preflight
from runner.preflight.weighing import estimate_for, of_the_weights
from runner.tuning.goal import Goal
from runner.tuning.holding_back import Split, as_settings, for_calibration, split_requests
from runner.tuning.options import CALIBRATED, FAST, FEWER_STEPS, FORECAST, LOSSY, OPTIONS, WAYS_TO_SKIP, layouts
from vidbench.errors import Refusal
from vidbench.settings.merging import merge
from vidbench.settings.presets import Preset
from vidbench.settings.schema import DEFAULTS, TECHNIQUES
from vidbench.settings.sizes import size_in_bytes
from vidbench.settings.values import Values
from vidbench.techniques import losses_of

_SCREENED_STEPS = 3
_UNBOUNDED = "It is lossy, and only --min-psnr can bound its error."
_UNCHECKED: Values = {"check": False, "check_limit": 0.0, "audit": DEFAULTS["audit"]}


@dataclass(frozen=True)
class Candidate:
    """`options` are those of `wanted` that take effect, and `changes` all that is laid over the preset."""

    name: str
    layout: str
    wanted: frozenset[str]
    options: frozenset[str]
    changes: Values
    plan: Plan


class Space:
    """`fixed` are the settings from the command line, which no option changes."""

    def __init__(self, preset: Preset, fixed: Values, machine: Machine, goal: Goal) -> None:
        self.preset, self.goal, self._fixed = preset, goal, fixed
        stated = merge([*preset.layers, fixed])
        if stated.get("command"):
            raise Refusal("tune changes the settings of vidbench's own worker, and a command has none.")
        self._machine = as_seen_by(interpreter_of(stated), machine)
        self._base = _base_settings(stated, fixed, goal)
        self._videos: Values = {}
        self.split: Split | None = None
        self.layouts: dict[str, Values] = {}
        self.left_out: dict[str, str] = {}
        for name, layout in [one for ranks in goal.rank_counts for one in layouts(ranks).items()]:
            if problem := self._layout_problem(layout):
                self.left_out[name] = problem
            else:
                self.layouts[name] = {
                    key: value
                    for key, value in layout.items()
                    if (DEFAULTS | stated | self._base)[key] != value or key == "guidance"
                }
        if not self.layouts:
            raise Refusal(self.left_out.get(f"ulysses{goal.world_size}") or next(iter(self.left_out.values())))
        self.start = self.candidate(next(iter(self.layouts)), ())
        if goal.min_psnr_db is not None and self.start.plan.actual.weights == "random":
            raise Refusal("Random weights make noise, whose PSNR says nothing. Use pretrained ones, or no --min-psnr.")
        if goal.min_psnr_db is not None:
            self.split = split_requests(self.start.plan, may_add_prompts=not fixed.keys() & {"prompt", "prompts"})
            self._videos = as_settings(self.split.chosen_on)
            self.start = self.candidate(self.start.layout, ())

    @cached_property
    def options(self) -> list[str]:
        """Those that take effect in some layout, alone or among the fast parts. The rest join `left_out`."""
        usable = []
        for name in OPTIONS:
            trials = [(layout, {name, *others}) for layout in self.layouts for others in (FAST, ())]
            if not self.may_add(name):
                self.left_out[name] = "It is lossy." if self.goal.lossless else _UNBOUNDED
            elif any(name in self._apply(*trial)[0] for trial in trials):
                usable.append(name)
            else:
                self.left_out[name] = self._apply(self.start.layout, {name, *FAST})[2][name]
        return usable

    def may_add(self, option: str) -> bool:
        return option not in LOSSY or (self.goal.min_psnr_db is not None and not self.goal.lossless)

    @cached_property
    def ways_to_skip(self) -> list[str]:
        """The rest join `left_out`."""
        usable = []
        for way in WAYS_TO_SKIP:
            try:
                if self.goal.lossless or self.goal.min_psnr_db is None:
                    raise Refusal("It is lossy." if self.goal.lossless else _UNBOUNDED)
                if way in self._fixed or (way != FEWER_STEPS and self._fixed.keys() & {FORECAST, CALIBRATED}):
                    raise Refusal("The command line fixes it.")
                if way == CALIBRATED:
                    self.calibration(self.start, 2)
                else:
                    self.skipping(self.start, way, 2, 2)
            except Refusal as refusal:
                self.left_out[way] = str(refusal)
            else:
                usable.append(way)
        return usable

    def skipping(self, candidate: Candidate, way: str, value: object, count: int) -> Candidate:
        words = {FORECAST: f"{count} computed steps", CALIBRATED: f"a plan of {count} steps"}
        name = f"{candidate.name.removesuffix('as given')} +{words.get(way, f'only {count} steps')}".strip()
        changes = candidate.changes | {way: value}
        return replace(
            candidate, name=name, options=candidate.options | {way}, changes=changes, plan=self.plan(changes)
        )

    def calibration(self, candidate: Candidate, count: int) -> Plan:
        """It sees no prompt that is held back, and no seed that the plan is then judged on."""
        assert self.split is not None
        videos = as_settings(for_calibration(self.split.chosen_on))
        overrides = self._overrides(candidate.changes | {FORECAST: count} | videos)
        return plan_calibration(self.preset, overrides, self._machine, fits_on_all=True)

    def held_back_plan(self, candidate: Candidate) -> Plan:
        """Its output has been checked already."""
        assert self.split is not None
        return self.plan(
            candidate.changes | as_settings(self.split.held_back) | _UNCHECKED | {"repeats": 1, "output_file": ""}
        )

    @property
    def starts_from_stock(self) -> bool:
        return all(getattr(self.start.plan.actual, name) == DEFAULTS[name] for name in TECHNIQUES)

    def candidate(self, layout: str, options: Iterable[str]) -> Candidate:
        wanted = frozenset(options)
        applied, changes, _ = self._apply(layout, set(wanted))
        return Candidate(self._name(layout, applied), layout, wanted, frozenset(applied), changes, self.plan(changes))

    def varied(self, candidate: Candidate, values: Values) -> Candidate:
        """Without the values that the command line fixes."""
        changes = candidate.changes | {name: value for name, value in values.items() if name not in self._fixed}
        name = f"{candidate.name} at {', '.join(f'{value:g}' for value in values.values())}"
        return replace(candidate, name=name, changes=changes, plan=self.plan(changes))

    def batched(self, candidate: Candidate, videos: int) -> Candidate | None:
        """None if the command line fixes the batch, or the pipeline takes none."""
        if "batch_size" in self._fixed:
            return None
        changes = candidate.changes | {"batch_size": videos}
        try:
            plan = self.plan(changes)
        except Refusal:
            return None
        return replace(candidate, name=f"{candidate.name}, batch of {videos}", changes=changes, plan=plan)

    def joined(self, first: Candidate, second: Candidate) -> Candidate:
        name, changes = f"{first.name} +{second.name.rpartition('+')[2]}", first.changes | second.changes
        wanted, options = first.wanted | second.wanted, first.options | second.options
        return Candidate(name, first.layout, wanted, options, changes, self.plan(changes))

    def plan(self, changes: Values) -> Plan:
        """Weights that do not fit are no obstacle here: the search goes on from a run that is short of memory."""
        return preflight(self.preset, self._overrides(changes), self._machine, must_fit=False)

    def _overrides(self, changes: Values) -> Values:
        base = {name: value for name, value in self._base.items() if not (self._videos and name == "prompt")}
        return base | self._videos | changes

    def screening_plan(self, candidate: Candidate, check: bool) -> Plan:
        steps = min(_SCREENED_STEPS, candidate.plan.actual.num_inference_steps)
        unchecked: Values = {} if check else _UNCHECKED
        one_video: Values = {"repeats": 1, "output_file": ""}
        if len(requests := candidate.plan.requests) > 1:
            one_video |= {"prompts": "", "seeds": (), **requests[0]._asdict()}
        return self.plan(candidate.changes | {"num_inference_steps": steps} | one_video | unchecked)

    def cannot_fit(self, plan: Plan) -> bool:
        """Whether it is sure to be over the limit. That needs no run."""
        if (limit := self.goal.max_memory_bytes) is None or not plan.gpus:
            return False
        return estimate_for(limit, plan.actual, plan.model, plan.interpreter).least_bytes > limit

    def settings_to_save(self, candidate: Candidate) -> Values:
        return self._base | candidate.changes

    def _layout_problem(self, layout: Values) -> str:
        if clash := [name for name, value in layout.items() if self._fixed.get(name, value) != value]:
            return f"The command line fixes {clash[0]}, which does not fit this layout of {self.goal.world_size}."
        try:
            ranks = self.plan(layout).actual.world_size
        except Refusal as refusal:
            return str(refusal)
        return "" if ranks in self.goal.rank_counts else f"With the command line's guidance it has {ranks} ranks."

    def _apply(self, layout: str, options: set[str]) -> tuple[list[str], Values, dict[str, str]]:
        """The options that took effect, their settings, and for each option why one of its settings did not."""
        changes = dict(self.layouts[layout])
        plan, applied = self.plan(changes), set()
        reasons: dict[str, str] = {}
        holders = dict.fromkeys(changes, "The layout") | dict.fromkeys(self._fixed, "The command line")
        for option in filter(options.__contains__, OPTIONS):
            for name, value in OPTIONS[option].items():
                try:
                    if name in holders:
                        applied.add(holders[name])  # Holding a setting where it was is an effect too.
                        raise Refusal(f"{holders[name]} fixes {name}.")
                    changed, holders[name] = self._with_setting(plan, changes, option, name, value), option
                    if changed.actual == plan.actual:
                        raise Refusal(f"{self.preset.name} has that already.")
                except Refusal as refusal:
                    reasons.setdefault(option, str(refusal))
                else:
                    plan, changes[name] = changed, value
                    applied.add(option)
        return [name for name in OPTIONS if name in applied], changes, reasons

    def _with_setting(self, plan: Plan, changes: Values, option: str, name: str, value: object) -> Plan:
        changed = self.plan(changes | {name: value})
        losses = set(losses_of(changed.asked, changed.model)) - set(losses_of(plan.asked, plan.model))
        if losses and option not in LOSSY:
            raise Refusal(f"{name} is lossy for a {plan.actual.dtype} model.")
        if any(one.setting == name for one in changed.substituted):
            raise Refusal(f"{name} needs CUDA for that.")
        if (name, value, plan.actual.device) == ("vae_dtype", "float16", "cpu"):
            raise Refusal("Most CPUs convolve many times more slowly in float16.")
        if name == "vae_budget":
            weights = of_the_weights(changed.actual, changed.model).weights.get("decode", 0)
            if self.goal.is_too_large(weights + size_in_bytes(str(value))):
                raise Refusal(f"Beside the weights, the memory limit leaves no {value} for decoding.")
        if idle := [notice for notice in changed.idle_notices if notice not in plan.idle_notices]:
            raise Refusal(idle[0])
        return changed

    def _name(self, layout: str, applied: list[str]) -> str:
        """The fast parts are named together, and one that another option has displaced is not missed."""
        possible = [name for name in self._apply(layout, {*applied, *FAST})[0] if name in FAST]
        present = [name for name in possible if name in applied]
        words = [f"+{name}" for name in reversed(applied)]
        if len(present) > 1:
            others = [word for word in words if word[1:] not in present]
            words = ["fast", *(f"-{name}" for name in possible if name not in present), *others]
        return " ".join(filter(None, [layout, *(words or ["as given"])]))


def _base_settings(stated: Values, fixed: Values, goal: Goal) -> Values:
    """What every candidate has, beyond the preset."""
    needed: Values = {"check": True, "placement": "devices", "profile": False, "yardsticks": False}
    if goal.max_memory_bytes is not None or goal.min_psnr_db is not None or stated.get("scope") == "attention":
        needed["scope"] = "pipeline"
    for name, value in needed.items():
        if fixed.get(name, value) != value:
            raise Refusal(f"tune needs {name} = {str(value).lower()} here. Leave --{name} out.")
    base = {name: value for name, value in needed.items() if stated.get(name, value) != value}
    if stated.get("guidance") == "parallel":
        base["guidance"] = "stock"
    if stated.get("warmup_steps") == 0:
        raise Refusal("Without a warm-up, tune would time the compiler. Use --warmup_steps 2.")
    return base | fixed
