"""What the presets screen lists: presets and suites, by family."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from runner.preflight.suites import Suite, load_suite, suite_files
from vidbench.errors import Refusal
from vidbench.families import KNOWN_FAMILIES
from vidbench.home import user_presets_folder
from vidbench.settings.catalogue import catalogue
from vidbench.settings.merging import merge
from vidbench.settings.presets import DEFAULT_PRESET, Preset, load_preset, preset_files
from vidbench.settings.schema import DEFAULTS

Kind = Literal["preset", "suite"]

_FAMILIES = {
    name: family.title
    for name, family in sorted(KNOWN_FAMILIES.items(), key=lambda item: (item[0] != "wan", item[1].title.lower()))
}
_OTHER, _BROKEN = "Other models", "Broken files"


@dataclass(frozen=True)
class Choice:
    """A preset is a suite of one. `suite` is None if the file does not read, and `problem` says why."""

    kind: Kind
    reference: str
    suite: Suite | None
    problem: str = ""

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.reference}"

    @property
    def name(self) -> str:
        return self.suite.name if self.suite else self.reference

    @property
    def lead(self) -> Preset | None:
        return self.suite.presets[0] if self.suite else None

    @property
    def may_ask_the_hub(self) -> bool:
        return self.family == _OTHER

    @cached_property
    def family(self) -> str:
        if self.lead is None:
            return _BROKEN
        model = catalogue().get((DEFAULTS | merge(self.lead.layers))["model_id"].lower())
        return _FAMILIES.get(model.family, _OTHER) if model else _OTHER


def load_choice(kind: Kind, reference: str) -> Choice:
    try:
        if kind == "suite":
            return Choice(kind, reference, load_suite(reference))
        preset = load_preset(reference)
        return Choice(kind, reference, Suite(preset.name, preset.description, (preset,)))
    except Refusal as refusal:
        return Choice(kind, reference, None, str(refusal))


def load_choices(opened: list[tuple[Kind, str]]) -> list[Choice]:
    """`opened` are files from elsewhere. Within a family the stock presets come first, and the suites last."""
    choices = [load_choice("preset", name) for name in preset_files()]
    choices += [load_choice("suite", name) for name in suite_files()]
    choices += [load_choice(kind, path) for kind, path in opened]
    families = [*_FAMILIES.values(), _OTHER, _BROKEN]
    return sorted(
        choices,
        key=lambda one: (
            families.index(one.family),
            one.kind,
            one.reference != DEFAULT_PRESET,
            not one.name.endswith("_stock"),
            one.name,
        ),
    )


def user_files_stamp() -> list[tuple[str, int]]:
    """Changes when the user adds, edits or removes a preset or a suite."""
    try:
        return [(str(path), path.lstat().st_mtime_ns) for path in sorted(user_presets_folder().rglob("*.toml"))]
    except OSError:
        return []
