"""Show one run's result."""

from runner.cli.flags import Parser
from runner.cli.output import ExitStatus
from runner.cli.running import print_result
from runner.results.analysis.lookup import find_run

RUN_HELP = "a run id or the start of one, a run folder, or a preset (its latest successful run)"


def main(words: list[str]) -> int:
    parser = Parser("show", __doc__)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_json_flag()
    arguments = parser.parse(words)
    print_result(find_run(arguments.run), arguments.json)
    return ExitStatus.OK
