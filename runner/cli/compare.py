"""Compare runs. The first is the baseline."""

import sys
from pathlib import Path

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, print_rich, say
from runner.cli.show import RUN_HELP
from runner.errors import Refusal
from runner.results.comparison import Comparison
from runner.results.export import FORMATS, export
from runner.results.store import find_run
from runner.results.terminal import draw_report


def main(words: list[str]) -> int:
    parser = Parser("compare", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--format", choices=list(FORMATS), help="default: tables on a terminal, otherwise md")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write to this file")
    arguments = parser.parse(words)
    if len(arguments.runs) < 2:
        raise Refusal("compare needs two runs or more. For one, use `python -m runner show`.")
    comparison = Comparison([find_run(wanted) for wanted in arguments.runs])
    if arguments.output:
        export(comparison, arguments.format or "md", arguments.output.expanduser())
        say(f"Wrote {arguments.output}")
    elif arguments.format or not sys.stdout.isatty():
        print(FORMATS[arguments.format or "md"](comparison), end="")
    else:
        print_rich(draw_report(comparison.report()))
    return ExitStatus.OK
