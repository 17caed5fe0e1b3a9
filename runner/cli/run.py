"""Benchmark video diffusion inference. Without a command, this runs a preset."""

import argparse
import shlex
from pathlib import Path

import msgspec

from runner.cli.flags import Parser, add_setting_flags, overrides_from, spellings
from runner.cli.output import ExitStatus, print_json, print_rich, say
from runner.cli.progress_display import show_progress
from runner.errors import Refusal
from runner.results.result import Result
from runner.results.run_report import describe_failure, run_report
from runner.results.terminal import draw_report
from runner.results.text import printable
from runner.settings.machine import probe_machine
from runner.settings.plan import Plan
from runner.settings.preflight import preflight
from runner.settings.presets import DEFAULT_PRESET, load_preset
from runner.supervisor.launch import torchrun_command
from runner.supervisor.run import supervise

_COMMANDS = """commands, each with its own --help:
  presets    what can run here, and why not
  runs       the history, newest first
  show       one run's result
  compare    runs side by side"""


def main(words: list[str]) -> int:
    arguments = _parser().parse(words)
    if len(arguments.preset) > 1:
        raise Refusal("Give one --preset a run.")
    preset, overrides = load_preset((arguments.preset or [DEFAULT_PRESET])[0]), overrides_from(arguments)
    plan = preflight(preset, overrides, probe_machine())
    if arguments.enable_fp32_rope:
        say("--enable_fp32_rope changes nothing: diffusers keeps its rotary tables in float32 already.")
    for notice in plan.notices:
        say(notice)
    if arguments.dry_run:
        _print_plan(plan, arguments)
        return ExitStatus.OK
    with show_progress() as observer:
        result = supervise(plan, observer)
    print_result(result, arguments.json)
    return exit_status(result)


def print_result(result: Result, as_json: bool) -> None:
    if not as_json:
        print_rich(draw_report(run_report(result)))
        return
    print_json(result)
    if result.error:
        say(describe_failure(result.error))


def exit_status(result: Result) -> int:
    return {"ok": ExitStatus.OK, "failed": ExitStatus.FAILED}.get(result.status, ExitStatus.INTERRUPTED)


def _parser() -> Parser:
    parser = Parser(
        "",
        __doc__,
        usage="%(prog)s [--preset NAME_OR_FILE] [--SETTING VALUE ...] | COMMAND ...",
        epilog=_COMMANDS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--preset", action="append", default=[], metavar="NAME_OR_FILE", help=f"default: {DEFAULT_PRESET}"
    )
    parser.add_argument(*spellings("dry_run"), action="store_true", help="check, print what would run, start nothing")
    parser.add_json_flag()
    add_setting_flags(parser)
    return parser


def _print_plan(plan: Plan, arguments: argparse.Namespace) -> None:
    command = torchrun_command(plan, Path("TEMP"))
    if arguments.json:
        print_json(
            {
                "preset": plan.preset,
                "settings": plan.asked,
                "effective": plan.effective,
                "world_size": plan.actual.world_size,
                "command": command,
            }
        )
        return
    print(msgspec.toml.encode(plan.asked).decode())
    print(printable(f"# torchrun, with TEMP a folder made for the run:\n# {shlex.join(command)}"))
