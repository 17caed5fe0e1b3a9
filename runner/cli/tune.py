"""Find the fastest settings for a preset's workload on this machine, and save them as a preset.

A setting that is given as a flag is held fixed.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from runner.cli.flags import Parser, add_setting_flags, overrides_from, spellings
from runner.cli.jobs import add_slurm_flags, cluster_from, run_as_a_job
from runner.cli.output import ExitStatus, print_json, print_rich, say
from runner.cli.progress_display import show_progress
from runner.events import Event
from runner.preflight.cluster import Cluster
from runner.preflight.destinations import check_disk, check_videos_paths
from runner.preflight.machine import probe_machine
from runner.preflight.plan import Plan
from runner.results.analysis.limits import Limits, number
from runner.results.reports.exports.files import check_export, export_report
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.run_report import summary_line
from runner.results.reports.terminal import draw_report
from runner.results.store.folders import load_history
from runner.results.store.pruning import is_pruned
from runner.results.store.result import Result
from runner.results.store.state import RunState
from runner.results.text import clock
from runner.supervisor.run import Observer, supervise
from runner.tuning.budget import Stage, Stopped
from runner.tuning.goal import Goal, parse_duration, parse_memory
from runner.tuning.live import publish
from runner.tuning.report import as_live, candidate_records, space_report, tuning_report, winners_code
from runner.tuning.runs import TuningRuns
from runner.tuning.search import Search
from runner.tuning.space import Space
from runner.tuning.trial import Measured
from vidbench.errors import Refusal, counted
from vidbench.settings.consent import ask_for_consent
from vidbench.settings.declaring import MAX_RANKS
from vidbench.settings.merging import stated_ranks
from vidbench.settings.presets import DEFAULT_PRESET, load_preset
from vidbench.settings.saving import save_preset, unused_path


def main(words: list[str]) -> int:
    arguments = _parser().parse(words)
    preset, fixed = load_preset(arguments.preset), overrides_from(arguments)
    goal = _goal(arguments, stated_ranks([*preset.layers, fixed]))
    unused_path(arguments.save_as, preset)
    if arguments.output:
        check_export(arguments.output.expanduser(), with_pictures=False, force=arguments.force)
    ask_for_consent(preset.run_code)
    cluster = cluster_from(arguments)
    space = Space(preset, fixed, cluster.as_machine(probe_machine()) if cluster else probe_machine(), goal)
    check_videos_paths([space.start.plan], arguments.force)
    for notice in space.start.plan.notices:
        say(notice)
    stored = load_history().results if arguments.resume else []
    usable = [run for run in stored if not (goal.min_psnr_db and is_pruned(Path(run.folder)))]
    runs = TuningRuns(partial(_run, cluster), usable, as_jobs=bool(cluster))
    if arguments.dry_run:
        return _print_space(space, runs, arguments.json)
    say(f"Layouts: {', '.join(name or 'one rank' for name in space.layouts)}.")
    say(f"Options: {', '.join(space.options + space.ways_to_skip)}.")
    if space.split:
        say(f"It chooses on {len(space.split.chosen_on)} videos, and holds {len(space.split.held_back)} back.")

    def measure(plan: Plan, name: str, stage: Stage, deadline: float | None) -> Measured | None:
        publish(as_live(search, f"{name}: {stage}"))
        return runs.measure(plan, name, stage, deadline)

    search: Search = Search(space, measure, runs.clock)
    status, remarks = ExitStatus.OK, []
    try:
        search.run()
    except (Stopped, KeyboardInterrupt):
        crowd = next(filter(None, (trial.latest.disturbance for trial in search.trials)), "")
        status = ExitStatus.REFUSED if crowd else ExitStatus.INTERRUPTED
        cause = f"{crowd[0].upper()}{crowd[1:]}. Add --wait-idle and" if crowd else "It was interrupted. Add"
        remarks.append(f"The search is not over, and nothing is saved. {cause} --resume to go on.")
    except Refusal as refusal:
        status = ExitStatus.REFUSED
        remarks.append(f"The search is not over, and nothing is saved. {refusal} --resume goes on from here.")
    spent = clock(runs.clock() - search.budget.began_at)
    reused = f", and {runs.reused} were reused" if runs.reused else ""
    remarks.append(f"{counted(runs.started, 'run')} took {spent}{reused}.")
    saved = _save(search, arguments.save_as) if status == ExitStatus.OK else None
    _print_outcome(search, saved, remarks, arguments)
    return status or (ExitStatus.OK if saved else ExitStatus.FAILED)


def _parser() -> Parser:
    parser = Parser("tune", __doc__, usage="%(prog)s --preset NAME_OR_FILE [LIMIT ...] [--SETTING VALUE ...]")

    def add(name: str, metavar: str, text: str, **options: Any) -> None:
        parser.add_argument(*spellings(name)[::-1], metavar=metavar, help=text, **options)

    add("preset", "NAME_OR_FILE", "the workload, and the settings to start from", default=DEFAULT_PRESET)
    add("world_size", "N", "ranks to use; default: the preset's", type=int)
    add("goal", "latency|cost", "the shortest wait, or the least GPU time for a video", choices=["latency", "cost"])
    add("max_memory", "SIZE", "all that the fullest rank holds on its card, such as 60GB", type=parse_memory)
    add(
        "min_psnr",
        "DB",
        "of the worst video, against the preset as given; without it nothing lossy is added",
        type=number,
    )
    add("budget", "TIME", "such as 8m or 1h30m; default: 30m", type=parse_duration, default="30m")
    add("save_as", "NAME", "of the winner's preset; default: NAME_tuned")
    add("output", "FILE", "also write the report here, as Markdown", type=Path)
    parser.add_argument("--lossless", action="store_true", help="only what passes the output check as exact")
    parser.add_argument("--resume", action="store_true", help="reuse runs finished with these settings and environment")
    parser.add_argument(*spellings("dry_run"), action="store_true", help="list the layouts and options, start nothing")
    parser.add_force_flag()
    parser.add_json_flag()
    add_slurm_flags(parser)
    add_setting_flags(parser)
    return parser


def _goal(arguments: argparse.Namespace, preset_ranks: int) -> Goal:
    ranks = preset_ranks if arguments.world_size is None else arguments.world_size
    if not 1 <= ranks <= MAX_RANKS:
        raise Refusal(f"--world-size must be from 1 to {MAX_RANKS}, not {ranks}.")
    Limits(min_psnr_db=arguments.min_psnr)
    return Goal(
        ranks, arguments.budget, arguments.max_memory, arguments.min_psnr, arguments.lossless, arguments.goal == "cost"
    )


def _run(cluster: Cluster | None, plan: Plan, watch: Observer) -> Result:
    check_disk([plan])
    say(plan.name)
    with show_progress() as show:

        def observe(event: Event, state: RunState) -> None:
            watch(event, state)
            show(event, state)

        result = run_as_a_job(cluster, plan, observe) if cluster else supervise(plan, observe)
    say(summary_line(result))
    return result


def _print_space(space: Space, runs: TuningRuns, as_json: bool) -> int:
    count = Search(space, runs.stored_only).runs_left()
    if as_json:
        print_json(
            {
                "layouts": list(space.layouts.values()),
                "options": space.options + space.ways_to_skip,
                "left_out": space.left_out,
                "runs": count,
            }
        )
    else:
        print_rich(draw_report(space_report(space)))
    say(f"About {count} runs, if the budget allows. Each that is short of memory or PSNR adds some.")
    return ExitStatus.OK


def _save(search: Search, name: str | None) -> Path | None:
    if (winner := search.winner) is None:
        return None
    preset, run = search.space.preset, winner.latest
    description = (
        f"Tuned from {preset.name} on {', '.join([run.hardware, *run.labels])}: check {run.check_text}, run {run.id}."
    )
    path = unused_path(name, preset)
    save_preset(path, preset, {"description": description} | search.space.settings_to_save(winner.candidate))
    return path


def _print_outcome(search: Search, saved: Path | None, remarks: list[str], arguments: argparse.Namespace) -> None:
    report = tuning_report(
        search, saved.stem if saved else None, [*([f"Saved as {saved}."] if saved else []), *remarks]
    )
    publish(as_live(search, "", to_markdown(report)))
    if arguments.json:
        winner = search.winner.candidate.name if search.winner and saved else None
        facts = {"winner": winner, "preset": saved and saved.stem, "file": saved and str(saved)}
        print_json(
            facts
            | {
                "code": winners_code(search) if saved else None,
                "verdicts": report.lead,
                "candidates": candidate_records(search),
                "untried": [one.name for one in search.untried],
            }
        )
    else:
        print_rich(draw_report(report))
    if arguments.output:
        try:
            export_report(report, arguments.output.expanduser(), arguments.force)
        except Refusal as refusal:
            say(str(refusal))
