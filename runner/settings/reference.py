"""The table of settings in docs/settings.md. `python -m runner.settings.reference` prints it."""

from itertools import groupby

from runner.settings.schema import SETTINGS, Setting
from runner.settings.values import as_text


def reference_tables() -> str:
    blocks = []
    for group, settings in groupby(SETTINGS.values(), key=lambda setting: setting.group):
        blocks += [
            f"### {group}",
            "\n".join(["| Setting | Default | Meaning |", "| --- | --- | --- |", *map(_row, settings)]),
        ]
    return "\n\n".join(blocks) + "\n"


def _row(setting: Setting) -> str:
    default = "the model's" if setting.default is None else f"`{as_text(setting.default)}`".replace("``", "empty")
    choices = f" One of {', '.join(f'`{choice}`' for choice in setting.choices)}." if setting.choices else ""
    return f"| `{setting.name}` | {default} | {setting.help}{choices} |"


if __name__ == "__main__":
    print(reference_tables(), end="")
