"""The tables at the end of docs/settings.md. `python -m vidbench.settings.reference` prints them."""

from itertools import groupby

from vidbench.families import KNOWN_FAMILIES
from vidbench.families.base import Family
from vidbench.settings.declaring import Setting, as_text
from vidbench.settings.schema import SETTINGS


def reference_tables() -> str:
    blocks = []
    for group, settings in groupby(SETTINGS.values(), key=lambda setting: setting.group):
        blocks += [
            f"### {group}",
            "\n".join(["| Setting | Role | Default | Meaning |", "| --- | --- | --- | --- |", *map(_row, settings)]),
        ]
    header = ["| Family | Pipelines | Step caches |", "| --- | --- | --- |"]
    blocks += ["### Families", "\n".join([*header, *map(_family_row, KNOWN_FAMILIES.values())])]
    return "\n\n".join(blocks) + "\n"


def _family_row(family: Family) -> str:
    return f"| {family.title} | {_listed(family.pipelines)} | {_listed(family.traits.step_caches) or 'none'} |"


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _row(setting: Setting) -> str:
    default = "the model's" if setting.default is None else f"`{as_text(setting.default)}`".replace("``", "empty")
    choices = f" One of {_listed(setting.choices)}." if setting.choices else ""
    return f"| `{setting.name}` | {setting.role.value} | {default} | {setting.help}{choices} |"


if __name__ == "__main__":
    print(reference_tables(), end="")
