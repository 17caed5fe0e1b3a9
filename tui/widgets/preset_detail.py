"""What the preset under the cursor would do on this machine."""

from rich.console import Group, RenderableType
from rich.text import Text
from textual.widgets import Static

from runner.results.terminal import plain
from runner.results.text import value_text
from runner.settings.availability import Availability
from runner.settings.resolve import merge
from runner.settings.schema import DEFAULTS, SETTINGS, WORKLOAD


class PresetDetail(Static):
    def show(self, entry: Availability) -> None:
        parts: list[RenderableType] = []
        if entry.preset and entry.preset.description:
            parts.append(plain(entry.preset.description))
        if entry.problem:
            parts.append(plain(f"✗ {entry.problem}", "red"))
        if plan := entry.plan:
            shape = "{model}, {num_frames} × {height} × {width}, {num_inference_steps} steps".format_map(plan.effective)
            parts += [plain(shape, "bold"), *(plain(f"! {notice}", "yellow") for notice in plan.notices)]
            parts.append(plain(f"$ {plan.command}"))
        if entry.preset:
            changes = [
                plain(f"  {name} = {value_text(value)}")
                for name, value in merge(entry.preset.layers).items()
                if SETTINGS[name].group != WORKLOAD and value != DEFAULTS.get(name)
            ]
            parts += [Text(), Text("Differs from stock" if changes else "Stock diffusers", "bold"), *changes]
        self.update(Group(*parts))
