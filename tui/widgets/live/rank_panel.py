"""How long each rank works in a step. All ranks' steps end together, so the straggler is the one that never waits."""

from statistics import median

from rich.text import Text

from runner.results.store.state import RunState
from runner.results.store.validity import STRAGGLING, leads_over_the_others
from runner.results.text import number
from tui.model.followed_run import FollowedRun
from tui.widgets.text_panel import ScrollPanel, bar, set_subtitle, unwrapped

_STEPS_LOOKED_AT = 10
_LEAST_STEPS = 3
_WIDTH_WITHOUT_BAR = 19


class RankPanel(ScrollPanel):
    def show_run(self, run: FollowedRun) -> None:
        if not self.display:
            return
        busy, leads = _busy_ms(run.state), stragglers(run.state)
        cells, longest = max(self.size.width - _WIDTH_WITHOUT_BAR, 0), max([*busy.values(), 1e-9])
        lines = []
        for index, rank in sorted(run.state.ranks.items()):
            if index not in busy:
                lines.append(Text(f"{index:2} {rank.phase}", "dim"))
                continue
            line = f"{index:2} {bar(busy[index] / longest, cells)} {number(busy[index]):>6}"
            lines.append(Text(f"{line} ! {leads[index]:+.0%}", "bold red") if index in leads else Text(line))
        self.show(unwrapped(lines or [Text("No rank has started.", "dim")]))
        set_subtitle(self, "ms of work a step" if run.digest.waits_are_measured else "ms, waits included")


def stragglers(state: RunState) -> dict[int, float]:
    """By what share each works longer than the others, over the latest steps."""
    if len(busy := _busy_ms(state)) < 2:
        return {}
    leads = zip(busy, leads_over_the_others(list(busy.values())), strict=True)
    return {rank: lead for rank, lead in leads if lead > STRAGGLING and len(state.ranks[rank].busy_ms) >= _LEAST_STEPS}


def _busy_ms(state: RunState) -> dict[int, float]:
    return {index: median(rank.busy_ms[-_STEPS_LOOKED_AT:]) for index, rank in state.ranks.items() if rank.busy_ms}
