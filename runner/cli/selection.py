"""The flags that pick runs out of the history."""

import argparse
import re
from dataclasses import fields
from datetime import date, timedelta
from typing import get_args

from runner.cli.flags import Parser
from runner.events import Status, Verdict
from runner.results.store.selecting import Selection
from vidbench.errors import Refusal


def add_selection_flags(parser: Parser, with_preset: bool = True) -> None:
    if with_preset:
        parser.add_argument("--preset", metavar="NAME", help="its name, with * for anything")
    parser.add_argument("--model", metavar="TEXT", help="a part of its name or id")
    parser.add_argument("--label", metavar="NAME", help="with * for anything")
    statuses = list(dict.fromkeys([*get_args(Status), *get_args(Verdict)]))
    parser.add_argument("--status", type=str.lower, choices=statuses, help="of the run, or of its output check")
    parser.add_argument("--card", metavar="TEXT", help="a part of its name, or cpu")
    parser.add_argument("--since", type=_day, metavar="DAY", help="such as 2026-12-01, or 7d for a week ago")
    parser.add_argument("--until", type=_day, metavar="DAY", help="the last day that counts")


def selection_from(arguments: argparse.Namespace) -> Selection:
    return Selection(**{field.name: getattr(arguments, field.name) for field in fields(Selection)})


def _day(typed: str) -> date:
    try:
        if ago := re.fullmatch(r"(\d+) ?d(ays?)?", typed.strip().lower()):
            return date.today() - timedelta(days=int(ago[1]))
        if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", typed.strip()):
            return date(*map(int, parts.groups()))
        return date.fromisoformat(typed.strip())
    except (ValueError, OverflowError):
        raise Refusal(f"{typed!r} is no day. Write it as 2026-12-01, or as 7d for a week ago.") from None
