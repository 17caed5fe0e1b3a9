"""Compare runs. The first is the baseline."""

import math
import sys
from pathlib import Path

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus, print_rich, say
from runner.errors import Refusal
from runner.results.comparison import Comparison
from runner.results.comparison_report import comparison_report
from runner.results.exports.formats import FORMATS, export, format_for
from runner.results.gate import rule_on_speed
from runner.results.store import find_entries
from runner.results.terminal import draw_report

_RUN_HELP = "a run id or the start of one, a run folder, a preset (its latest rounds), or a group id (all of it)"


def main(words: list[str]) -> int:
    arguments = _parser().parse(words)
    comparison = Comparison([entry for wanted in arguments.runs for entry in find_entries(wanted)])
    allowed = arguments.fail_if_slower
    if allowed is not None and not (math.isfinite(allowed) and allowed >= 0):
        raise Refusal(f"--fail-if-slower takes a percentage of 0 or more, not {allowed}.")
    if allowed is not None and len(comparison.entries) < 2:
        raise Refusal("--fail-if-slower needs two runs or more: the baseline, and what to hold against it.")
    _write(comparison, "json" if arguments.json else arguments.format, arguments.output)
    return ExitStatus.OK if allowed is None else _gate(comparison, allowed)


def percentage(typed: str) -> float:
    return float(typed.removesuffix("%"))


def _parser() -> Parser:
    parser = Parser("compare", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--format", choices=list(FORMATS), help="default: by FILE's ending; tables on a terminal; md")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write to this file, with charts beside Markdown")
    parser.add_argument(
        *("--fail-if-slower", "--fail_if_slower"),
        type=percentage,
        metavar="PERCENT",
        help="exit 3 if a run is slower by more than this beyond noise, and 2 if that cannot be told",
    )
    parser.add_json_flag()
    return parser


def _write(comparison: Comparison, format_name: str | None, output: Path | None) -> None:
    if output:
        export(comparison, format_name or format_for(output), output.expanduser())
        say(f"Wrote {output}")
    elif format_name or not sys.stdout.isatty():
        print(FORMATS[format_name or "md"](comparison), end="")
    else:
        print_rich(draw_report(comparison_report(comparison)))


def _gate(comparison: Comparison, allowed_percent: float) -> int:
    rulings = rule_on_speed(comparison, allowed_percent)
    for ruling in rulings:
        say(ruling.message)
    statuses = {"passed": ExitStatus.OK, "inconclusive": ExitStatus.REFUSED, "slower": ExitStatus.SLOWER}
    return max(statuses[ruling.outcome] for ruling in rulings)
