"""Measure a /v1/videos server under load. The preset says which video to ask for."""

import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.cli.flags import Parser, add_setting_flags, overrides_from, spellings
from runner.cli.output import say
from runner.cli.running import run_schedule
from runner.load import KEY_VARIABLE, Load
from runner.preflight.load_tests import plan_load_test, videos_url
from runner.preflight.plan import Plan, Seat
from runner.preflight.schedule import Schedule
from runner.preflight.suites import check_run_count
from runner.results.analysis.limits import Limits, number
from runner.results.reports.exports.files import check_export, format_for
from runner.results.store.labels import parse_label
from vidbench.errors import Refusal
from vidbench.settings.presets import DEFAULT_PRESET, load_preset


def main(words: list[str]) -> int:
    arguments = _parser().parse(words)
    limits = Limits(most_p95_s=arguments.max_p95)
    if output := arguments.output:
        check_export(output.expanduser(), format_for(output) == "md", arguments.force)
    if arguments.rounds < 1:
        raise Refusal(f"--rounds must be 1 or more, not {arguments.rounds}.")
    url, preset, overrides = videos_url(arguments.url), load_preset(arguments.preset), overrides_from(arguments)
    pace = "concurrency" if arguments.concurrency else "request_rate"
    loads = [Load(url, arguments.requests, **{pace: value}) for value in getattr(arguments, pace)]
    check_run_count(len(loads) * arguments.rounds, "This sweep")
    group = secrets.token_hex(4) if len(loads) * arguments.rounds > 1 else None
    label = "" if arguments.label is None else parse_label(arguments.label)
    plans: list[Plan] = [
        replace(plan_load_test(preset, overrides, load), seat=Seat(group, slot, turn, load.text), label=label)
        for turn in range(arguments.rounds)
        for slot, load in enumerate(loads)
    ]
    for notice in plans[0].notices:
        say(notice)
    return run_schedule(Schedule(plans, []), arguments, {}, limits)


def _parser() -> Parser:
    usage = "%(prog)s --url URL --preset P (--concurrency N,… | --request_rate R,…) --requests N"
    parser = Parser("load-test", __doc__, usage=usage, epilog=f"A key for the server goes in {KEY_VARIABLE}.")
    parser.add_argument("--url", required=True, help="of the server, such as http://localhost:8000")
    parser.add_argument("--preset", default=DEFAULT_PRESET, metavar="NAME_OR_FILE", help="default: %(default)s")
    pace = parser.add_mutually_exclusive_group(required=True)
    pace.add_argument("--concurrency", type=_list_of(int), metavar="N,…", help="clients that each ask again at once")
    pace.add_argument(
        *spellings("request_rate"), type=_list_of(float), metavar="R,…", help="Poisson arrivals a second, from the seed"
    )
    parser.add_argument("--requests", type=int, required=True, metavar="N", help="for each load, after one to warm up")
    parser.add_argument(
        *spellings("max_p95")[::-1], dest="max_p95", type=number, metavar="S", help="exit 3 if no load is within it"
    )
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="run all loads N times, in turn")
    parser.add_argument("--label", metavar="NAME", help="label the runs, as with the server's name")
    parser.add_argument("--output", type=Path, metavar="FILE", help="export their comparison, as `compare` would")
    parser.add_force_flag()
    parser.add_json_flag()
    add_setting_flags(parser)
    return parser


def _list_of(kind: type) -> Callable[[str], list[Any]]:
    def numbers(typed: str) -> list[Any]:
        if re.search(r"(^|[\s,])0,\d", typed):
            raise Refusal(f"In {typed!r}, a comma parts two loads. Write a fraction with a point.")
        return list(dict.fromkeys(map(kind, re.split(r"[\s,]+", typed.strip(" ,")))))

    return numbers
