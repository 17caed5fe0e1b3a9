"""How long each rank works in a step. All ranks' steps end together, so the straggler is the one that never waits."""

from statistics import median

from rich.text import Text

from runner.results.text import number
from runner.results.validity import STRAGGLING
from tui.model.followed_run import FollowedRun
from tui.widgets.text_panel import ScrollPanel, bar, set_subtitle, unwrapped

_STEPS_LOOKED_AT = 10
_WIDTH_WITHOUT_BAR = 19


class RankPanel(ScrollPanel):
    def show_run(self, run: FollowedRun) -> None:
        if not self.display:
            return
        ranks = dict(sorted(run.state.ranks.items()))
        busy = {index: median(rank.busy_ms[-_STEPS_LOOKED_AT:]) for index, rank in ranks.items() if rank.busy_ms}
        cells = max(self.size.width - _WIDTH_WITHOUT_BAR, 0)
        lines = [
            _row(index, busy, cells) if index in busy else Text(f"{index:2} {rank.phase}", "dim")
            for index, rank in ranks.items()
        ]
        self.show(unwrapped(lines or [Text("No rank has started.", "dim")]))
        set_subtitle(self, "ms of work a step" if run.digest.waits_are_measured else "ms a step, waits included")


def _row(rank: int, busy: dict[int, float], cells: int) -> Text:
    others = [ms for other, ms in busy.items() if other != rank]
    lead = busy[rank] / max(median(others), 1e-9) - 1 if others else 0
    line = f"{rank:2} {bar(busy[rank] / max(*busy.values(), 1e-9), cells)} {number(busy[rank]):>6}"
    return Text(f"{line} ! {lead:+.0%}", "bold red") if lead > STRAGGLING else Text(line)
