"""List the runs, newest first."""

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, print_json, print_rich, say
from runner.results.reports.terminal import draw_table
from runner.results.store.folders import load_history
from runner.results.table import Table
from runner.results.text import gib, number
from vidbench.home import runs_folder


def main(words: list[str]) -> int:
    parser = Parser("runs", __doc__)
    parser.add_json_flag()
    as_json = parser.parse(words).json
    history = load_history()
    for problem in history.problems:
        say(problem)
    if as_json:
        for result in history.results:
            print_json(result)
    elif history.results:
        rows = [
            [
                run.id,
                run.title,
                run.status,
                run.check_text,
                number(run.total_s),
                number(run.median_step_ms),
                gib(run.peak_memory_bytes),
                ", ".join(run.labels),
            ]
            for run in history.results
        ]
        print_rich(
            draw_table(Table(["Run", "Preset", "Status", "Check", "Total, s", "Step, ms", "GiB", "Labels"], rows))
        )
    else:
        say(f"There are no runs in {runs_folder()} yet. Try `python -m runner --preset wan_stock`.")
    return ExitStatus.OK
