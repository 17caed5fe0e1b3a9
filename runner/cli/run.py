"""Benchmark video diffusion inference. Without a command, this runs presets and suites."""

import argparse
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.cli.flags import Parser, add_setting_flags, overrides_from, spellings
from runner.cli.jobs import add_slurm_flags, cluster_from, run_as_jobs
from runner.cli.output import ExitStatus, print_json, say
from runner.cli.running import report_skipped, run_schedule
from runner.preflight.destinations import check_disk, check_videos_paths
from runner.preflight.machine import Machine, probe_machine
from runner.preflight.nodes import parse_nodes
from runner.preflight.plan import Plan
from runner.preflight.schedule import Schedule, schedule
from runner.preflight.suites import Member, load_suite
from runner.results.reports.exports.files import check_export, format_for
from runner.results.store.folders import load_history
from runner.results.store.labels import note_request, parse_label, request_names
from runner.results.store.result import Result
from runner.results.text import printable, without_raw_controls
from runner.supervisor.launch import describe_launch, torchrun_command
from runner.supervisor.resume import resume
from vidbench.errors import Refusal, counted
from vidbench.settings.consent import ask_for_consent
from vidbench.settings.presets import DEFAULT_PRESET, load_preset
from vidbench.settings.values import Values

_COMMANDS = """commands, each with its own --help:
  presets             what can run here, and why not
  fit                 whether a preset fits a card, and what would make it; needs no GPU
  runs                the history, newest first
  show                one run's result
  compare             runs side by side, exports, and the regression gate
  trend               one preset's time over its runs
  note                write a note on a run
  pack, unpack        take runs to another machine
  trust               agree to the code that a run from elsewhere names
  prune               free the disk space of old runs
  tune                find the fastest settings within limits on memory, PSNR and time
  calibrate           make a step plan: which steps to compute, and how to forecast the others
  load-test           measure a /v1/videos server under load
  watch               follow a run, or the queue
  cancel              stop a run, or take it out of the queue
  doctor              devices, kernels and versions, and how to get what is missing
  diagnose-attention  what masks and padding cost, and which kernel is fastest"""


def main(words: list[str]) -> int:
    usage = "%(prog)s [--preset NAME_OR_FILE ...] [--suite NAME_OR_FILE] [--SETTING VALUE ...] | COMMAND ..."
    parser = Parser("", __doc__, usage=usage, epilog=_COMMANDS, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments = add_run_flags(parser).parse(words)
    return start(arguments, overrides_from(arguments))


def add_run_flags(parser: Parser) -> Parser:
    named = {"action": "append", "default": [], "metavar": "NAME_OR_FILE"}
    parser.add_argument("--preset", **named, help=f"may be repeated; default: {DEFAULT_PRESET}")  # type: ignore[arg-type]
    parser.add_argument("--suite", **named, help="run its presets, then compare them")  # type: ignore[arg-type]
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="run all N times, in turn: A B A B")
    parser.add_argument("--label", metavar="NAME", help="label the runs, for `compare label:A label:B`")
    parser.add_argument("--output", type=Path, metavar="FILE", help="export their comparison, as `compare` would")
    parser.add_argument("--resume", action="store_true", help="skip runs finished with these settings and environment")
    parser.add_argument(*spellings("dry_run"), action="store_true", help="check, print what would run, start nothing")
    parser.add_force_flag()
    parser.add_json_flag()
    nodes = parser.add_argument_group("Several nodes, each of which runs this command")
    nodes.add_argument("--nnodes", type=int, default=1, metavar="N", help="how many there are")
    nodes.add_argument(*spellings("node_rank"), type=int, metavar="N", help="which one this is; node 0 gets the result")
    nodes.add_argument(*spellings("rdzv_endpoint"), metavar="HOST:PORT", help="node 0, and a free port on it")
    add_slurm_flags(parser)
    add_setting_flags(parser)
    return parser


def start(arguments: argparse.Namespace, overrides: Values) -> int:
    if arguments.rounds < 1:
        raise Refusal(f"--rounds must be 1 or more, not {arguments.rounds}.")
    members = [member for name in arguments.suite for member in load_suite(name).members(overrides)]
    names = arguments.preset or ([] if members else [DEFAULT_PRESET])
    members += [Member(load_preset(name), overrides) for name in names]
    if arguments.output and arguments.output.suffix.lower() == ".mp4":
        raise Refusal("--output is for the report. The video goes to --output_file.")
    if arguments.output:
        check_export(arguments.output.expanduser(), format_for(arguments.output) == "md", arguments.force)
    for member in members:
        ask_for_consent(member.preset.run_code)
    label = "" if arguments.label is None else parse_label(arguments.label)
    cluster = cluster_from(arguments, arguments.nnodes)
    nodes = parse_nodes(1 if cluster else arguments.nnodes, arguments.node_rank, arguments.rdzv_endpoint)
    if arguments.resume and nodes.count > 1:
        raise Refusal("--resume is for one node: several would not agree on what to skip.")
    finished: dict[int, Result] = {}
    try:
        machine = cluster.as_machine(probe_machine()) if cluster else replace(probe_machine(), nodes=nodes)
        planned = _plan(members, machine, arguments.rounds, label)
        if arguments.resume:
            plans, finished = resume(planned.plans, load_history().results, as_jobs=bool(cluster))
            planned = Schedule(plans, planned.skipped)
    finally:
        if label and not arguments.dry_run and overrides.get("scope") != "attention" and not nodes.rank:
            asked = {name for one in members for name in request_names(one.name, one.preset.reference)}
            done = {name for run in finished.values() for name in request_names(run.name, run.preset_reference)}
            note_request(label, asked - done)
    left = [plan for place, plan in enumerate(planned.plans) if place not in finished]
    check_videos_paths(left, arguments.force)
    check_disk(left)
    if arguments.enable_fp32_rope:
        say("--enable_fp32_rope changes nothing: diffusers keeps its rotary tables in float32 already.")
    for notice in dict.fromkeys(notice for plan in planned.plans for notice in plan.notices):
        say(notice)
    if cluster and not arguments.dry_run:
        return run_as_jobs(cluster, planned, finished, arguments)
    if not arguments.dry_run:
        return run_schedule(planned, arguments, finished)
    for plan in left:
        _print_plan(plan, arguments.json, titled=len(planned.plans) > 1)
        if cluster and not plan.seat.round:
            asks = (f"--{name.replace('_', '-')}={value}" for name, value in cluster.request_for(plan).items())
            say(f"{plan.name} asks Slurm for {' '.join(asks)}")
    report_skipped(planned.skipped)
    say(f"{counted(len(left), 'run')}{f', and {len(finished)} finished already' if arguments.resume else ''}.")
    return ExitStatus.OK


def _plan(members: list[Member], machine: Machine, rounds: int, label: str) -> Schedule:
    planned = schedule(members, machine, rounds, label)
    if planned.plans:
        return planned
    if len(members) == 1:
        raise Refusal(planned.skipped[0].reason)
    report_skipped(planned.skipped)
    raise Refusal(f"None of the {len(members)} can run.")


def _print_plan(plan: Plan, as_json: bool, titled: bool) -> None:
    command = torchrun_command(plan, Path("TEMP"))
    if as_json:
        facts = {"settings": plan.asked, "effective": plan.effective, "world_size": plan.actual.world_size}
        print_json({"preset": plan.preset, **facts, "command": command})
    elif plan.seat.round == 0:
        if titled:
            print(printable(f"\n# {plan.name}"))
        print(without_raw_controls(msgspec.toml.encode(plan.asked).decode()))
        print("\n".join(f"# {line}" for line in printable(":\n".join(describe_launch(plan))).splitlines()))
