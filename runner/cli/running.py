"""Runs a schedule's plans one after another, whatever becomes of each, and prints what came of them."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from runner.cli.output import ExitStatus, print_json, print_rich, say
from runner.cli.progress_display import show_progress
from runner.preflight.plan import Plan
from runner.preflight.schedule import Schedule, Skipped
from runner.results.analysis.comparison import Comparison, Row, by_workload
from runner.results.analysis.entry import into_entries
from runner.results.analysis.gate import on_waiting
from runner.results.analysis.limits import NO_LIMITS, Limits
from runner.results.reports.comparison_report import comparison_report
from runner.results.reports.exports.files import export, format_for
from runner.results.reports.run_report import describe_failure, run_report, summary_line
from runner.results.reports.service_report import best_load, load_answer
from runner.results.reports.terminal import draw_report
from runner.results.store.result import Result
from runner.supervisor.run import Observer, supervise
from vidbench.errors import Refusal


def run_schedule(
    schedule: Schedule,
    arguments: argparse.Namespace,
    finished: Mapping[int, Result],
    limits: Limits = NO_LIMITS,
    elsewhere: Callable[[Plan, Observer], Result] | None = None,
) -> int:
    """`finished` holds the stored runs that stand for plans, by their place. `elsewhere` waits for a plan's job."""
    as_json, output, is_alone = arguments.json, arguments.output, len(schedule.plans) == 1
    results: list[Result] = []
    seated: list[Result] = []
    unstarted: list[int] = []
    for number, plan in enumerate(schedule.plans, start=1):
        stored = finished.get(number - 1)
        if stored or not is_alone:
            say(f"{number} of {len(schedule.plans)}: {plan.name}" + (f" is finished, as {stored.id}" if stored else ""))
        try:
            results.append(result := stored or _run(plan, elsewhere or supervise))
        except Refusal as refusal:
            if is_alone:
                raise
            say(f"{plan.name} could not start: {refusal}")
            unstarted = [ExitStatus.FAILED]
            continue
        seated.append(replace(result, group=plan.seat.group, slot=plan.seat.slot))
        if as_json or is_alone:
            print_result(result, as_json)
        else:
            say(summary_line(result))
        # Deleting a run's folder, or cancelling a job, ends that run and not the suite.
        if result.status == "cancelled" and Path(result.folder).exists() and not elsewhere:
            break
    if not is_alone and results and results[0].has_all_ranks:
        _compare(results, seated, as_json, limits)
    report_skipped(schedule.skipped)
    if output and results and results[0].has_all_ranks:
        export(Comparison(into_entries(seated), limits), format_for(output), output.expanduser(), arguments.force)
        say(f"Wrote {output}")
    if limits.most_p95_s is not None and results and results[-1].status != "cancelled":
        return _whether_a_load_holds(Comparison(into_entries(seated)).rows, limits.most_p95_s, is_alone or as_json)
    return max([*map(exit_status, results), *unstarted])


def _whether_a_load_holds(rows: list[Row], most_p95_s: float, is_unsaid: bool) -> int:
    """In a sweep, some loads are meant to be too much."""
    if is_unsaid:
        say(load_answer(rows, most_p95_s))
    if best_load(rows, most_p95_s):
        return ExitStatus.OK
    outcomes = [on_waiting(row, most_p95_s).outcome for row in rows if not max(map(exit_status, row.entry.runs))]
    return ExitStatus.REFUSED if "inconclusive" in outcomes else ExitStatus.SLOWER if outcomes else ExitStatus.FAILED


def _run(plan: Plan, start: Callable[[Plan, Observer], Result]) -> Result:
    with show_progress() as observer:
        return start(plan, observer)


def _compare(results: list[Result], seated: list[Result], as_json: bool, limits: Limits) -> None:
    """`seated` are the same runs, as members of this group even if they were resumed from another."""
    for comparison in [] if as_json else by_workload(into_entries(seated), limits):
        print_rich(draw_report(comparison_report(comparison)))
    runs = [str(results[0].group)] if results == seated else [run.id for run in results]
    say("An export has all figures, and one that ends in .html has the videos side by side.")
    say(f"To export this: python -m runner compare {' '.join(runs)} --output comparison.md")


def report_skipped(skipped: list[Skipped]) -> None:
    for one in skipped:
        say(f"Skipped {one.name}: {one.reason}")


def print_result(result: Result, as_json: bool) -> None:
    if not as_json:
        print_rich(draw_report(run_report(result)))
        return
    print_json(result)
    if result.error:
        say(describe_failure(result.error))


def exit_status(result: Result) -> int:
    if result.status == "ok" and result.service and result.service.failed:
        return ExitStatus.FAILED
    return {"ok": ExitStatus.OK, "failed": ExitStatus.FAILED}.get(result.status, ExitStatus.INTERRUPTED)
