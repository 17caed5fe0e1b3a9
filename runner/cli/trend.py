"""Show one preset's time over its runs, and mark where a version changed."""

from pathlib import Path

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, print_json, print_rich, say
from runner.cli.selection import add_selection_flags, selection_from
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.terminal import draw_report
from runner.results.reports.trend_report import changes, series_of, trend_report
from runner.results.store.selecting import select
from vidbench.errors import Refusal
from vidbench.home import write_atomically


def main(words: list[str]) -> int:
    parser = Parser("trend", __doc__)
    parser.add_argument("preset", metavar="PRESET")
    add_selection_flags(parser, with_preset=False)
    parser.add_argument("--output", type=Path, metavar="FILE", help="also write it here, as Markdown")
    parser.add_json_flag()
    arguments = parser.parse(words)
    history = select(selection_from(arguments))
    for problem in history.problems:
        say(problem)
    report = trend_report(arguments.preset, history.results)
    if not arguments.json:
        print_rich(draw_report(report))
    for title, entries in series_of(history.results).items() if arguments.json else ():
        for before, entry in zip([None, *entries], entries, strict=False):
            run, total_s = entry.lead, None if entry.has_failed else entry.mean(lambda one: one.total_s)
            facts = {"series": title, "id": run.id, "created_at": run.created_at, "status": run.status}
            print_json(facts | {"total_s": total_s, "changes": changes(before.lead, run) if before else []})
    if arguments.output:
        try:
            write_atomically(arguments.output.expanduser(), to_markdown(report).encode())
        except OSError as error:
            raise Refusal(f"{arguments.output} cannot be written: {error.strerror}.") from None
    return ExitStatus.OK
