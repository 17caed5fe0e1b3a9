"""The outcome of a search: the winner, and why each other candidate lost."""

import math
import shlex
from typing import Any

from runner.results.analysis.speedup import speedup
from runner.results.reports.report import Report, Section
from runner.results.reports.usage import usage_code
from runner.results.table import Table
from runner.results.text import clock, gib, number
from runner.tuning.live import LiveSearch, Point
from runner.tuning.options import FEWER_STEPS, OPTIONS
from runner.tuning.search import FINALISTS, Search
from runner.tuning.space import Space
from runner.tuning.trial import Trial
from vidbench.errors import counted
from vidbench.settings.values import as_flags

_UNTRIED_SHOWN = 5


def candidate_records(search: Search) -> list[dict[str, Any]]:
    """The winner first, and then by time."""
    winner, frontier = search.winner, frontier_of(search)
    return [
        {
            "name": trial.candidate.name,
            "settings": trial.candidate.changes,
            "runs": [measured.result.id for measured in (trial.screen, trial.proof, trial.full) if measured],
            "further_rounds": [run.id for run in trial.rounds],
            "confirmed": trial.is_confirmed,
            "total_s": trial.total_s if trial.total_s < math.inf else None,
            "gpu_seconds": trial.gpu_s if trial.total_s < math.inf else None,
            "device_peak_bytes": trial.latest.device_peak_bytes,
            "footprint_bytes": trial.latest.footprint_bytes,
            "check": trial.latest.check.verdict,
            "psnr_db": trial.psnr_db,
            "held_back_psnr_db": trial.held_back_psnr_db,
            "on_frontier": trial in frontier,
            "lost_because": None if trial is winner else _why_lost(trial, search),
        }
        for trial in sorted(search.trials, key=lambda trial: (trial is not winner, search.score(trial)))
    ]


def measured_trials(search: Search) -> list[Trial]:
    """Those that ran in full, and meet all limits but perhaps that on quality. The fastest first."""
    sound = [one for one in search.trials if one.is_confirmed and not search.goal.shortfall(one.latest)]
    return sorted(sound, key=search.score)


def frontier_of(search: Search) -> list[Trial]:
    """Each is the fastest for its quality, whether that meets the limit or not."""
    frontier: list[Trial] = []
    for trial in measured_trials(search):
        if trial.worst_psnr_db is not None and all(trial.worst_psnr_db > (one.worst_psnr_db or 0) for one in frontier):
            frontier.append(trial)
    return frontier


def _frontier_section(search: Search) -> Section:
    start, winner, frontier = search.trials[0] if search.trials else None, search.winner, frontier_of(search)
    rows = [
        [
            trial.candidate.name,
            f"{search.score(start) / search.score(trial):.2f}×" if start and start.total_s < math.inf else "",
            number(trial.psnr_db),
            "" if trial.held_back_psnr_db is None else number(trial.held_back_psnr_db),
            "wins" if trial is winner else "under your limit" if trial.shortfall(search.goal) else "",
        ]
        for trial in measured_trials(search)
        if trial in frontier or (frontier and trial is winner)
    ]
    table = Table(
        ["Candidate", "Speed-up", "Worst video, dB", "Held back, dB", "Outcome"], rows
    ).without_empty_columns()
    return Section("What each limit would buy", table if rows else None)


def tuning_report(search: Search, saved_as: str | None, remarks: list[str]) -> Report:
    rows = [
        [
            record["name"],
            ("about " if not record["confirmed"] and record["total_s"] is not None else "") + number(record["total_s"]),
            number(record["gpu_seconds"]) if search.goal.for_cost else "",
            gib(record["footprint_bytes"]),
            record["check"] if record["confirmed"] or record["check"] != "unchecked" else "",
            "" if record["psnr_db"] is None else number(record["psnr_db"]),
            record["lost_because"] or "wins",
            record["runs"][-1],
        ]
        for record in candidate_records(search)
    ]
    header = ["Candidate", "Total, s", "GPU time a video, s", "Footprint, GiB", "Check", "PSNR, dB", "Outcome", "Run"]
    legend = [
        f"The total of {one.candidate.name} is the mean of {len(one.entry.runs)} runs, to settle a tie."
        for one in search.trials
        if one.rounds
    ]
    if any(row[1].startswith("about") for row in rows):
        legend.append('A total with "about" is scaled up from a few steps.')
    winner, untried = search.winner, [one.name for one in search.untried]
    more = [f"and {len(untried) - _UNTRIED_SHOWN} more"] if len(untried) > _UNTRIED_SHOWN else []
    sections = [
        Section("", Table(header, rows).without_empty_columns(), points=legend),
        Section("Not tried within the budget; --resume goes on", points=untried[:_UNTRIED_SHOWN] + more),
        _frontier_section(search),
        Section("The winner's warnings", points=winner.latest.warnings if winner else []),
        Section("The winner's changes", verbatim=shlex.join(as_flags(winner.candidate.changes)) if winner else ""),
        Section("Run it", commands=[f"python -m runner --preset {saved_as}"] if saved_as else []),
        Section("Use it in your program", verbatim=winners_code(search) if saved_as else "", language="python"),
    ]
    lead = [*_verdict(search), *remarks, _question(search.space)]
    return Report(f"vidbench tune: {search.space.preset.name}", lead, sections)


def as_live(search: Search, activity: str, report: str = "") -> LiveSearch:
    timed = [one for one in search.trials if one.total_s < math.inf]
    best = search.winner if report else search.leader
    points = [
        Point(
            trial.candidate.name,
            search.score(timed[0]) / search.score(trial),
            None if trial.worst_psnr_db == math.inf else trial.worst_psnr_db,
            not trial.shortfall(search.goal),
            trial is best,
        )
        for trial in timed
        if trial.worst_psnr_db is not None or not trial.lossy_options
    ]
    preset, limit = search.space.preset.name, search.goal.min_psnr_db
    return LiveSearch(preset, limit, points, activity, search.budget.seconds_left, report=report)


def winners_code(search: Search) -> str:
    if (winner := search.winner) is None:
        return ""
    return usage_code(winner.latest, [FEWER_STEPS] if FEWER_STEPS in winner.candidate.options else [])


def space_report(space: Space) -> Report:
    options = [[name, shlex.join(as_flags(OPTIONS[name]))] for name in space.options]
    ways = space.ways_to_skip
    sections = [
        Section("Layouts", points=[name or "one rank" for name in space.layouts]),
        Section("Options", Table(["Option", "Those of these settings that apply"], options)),
        Section("With the fewest steps that meet the limit", points=ways),
        Section("Left out", points=[f"{name}: {reason}" for name, reason in space.left_out.items()]),
    ]
    lead = [_question(space), f"At the end up to {FINALISTS} candidates are run in full."]
    return Report(f"vidbench tune: {space.preset.name}", lead, sections)


def _question(space: Space) -> str:
    goal, plan = space.goal, space.start.plan
    limits = [
        f"{'the least cost on up to ' if goal.for_cost else ''}{counted(goal.world_size, 'rank')}",
        *([f"at most {gib(goal.max_memory_bytes)} GiB"] if goal.max_memory_bytes is not None else []),
        *(
            []
            if goal.min_psnr_db is None
            else [f"at least {goal.min_psnr_db:g} dB in every video against {space.preset.name}"]
        ),
        *(["lossless"] if goal.lossless else []),
        f"a budget of {clock(goal.budget_s)}",
    ]
    kind = (
        " (tiny)"
        if plan.actual.size == "tiny"
        else (" (random weights, no text encoder)" if plan.model.makes_up_inputs(plan.actual) else "")
    )
    return f"{plan.workload}{kind}: {', '.join(limits)}."


def _verdict(search: Search) -> list[str]:
    if (winner := search.winner) is None:
        return ["No candidate was confirmed within the limits."]
    run, start = winner.latest, search.trials[0]
    figures = f"{gib(run.footprint_bytes)} GiB, check {run.check_text}, on {run.hardware}"
    lines = [f"Use {winner.candidate.name}: {number(winner.total_s)} s a video, {figures}."]
    if search.goal.for_cost:
        replicas, price = search.goal.world_size // run.world_size, run.asked.gpu_hour_price
        hourly = 3600 * search.goal.world_size / winner.gpu_s
        cost = f", which costs {number(price * winner.gpu_s / 3600)}" if price else ""
        lines = [
            f"The cheapest is {winner.candidate.name}: {number(winner.gpu_s)} GPU seconds a video{cost}, {figures}.",
            f"One replica was measured. {replicas} would make about {number(hourly)} videos an hour, with a wait of "
            f"{number(winner.total_s)} s for each.",
        ]
    if start is not winner and start.total_s < math.inf:
        ratio = f"{'' if start.is_confirmed else 'about '}{search.score(start) / search.score(winner):.2f}×"
        what = "videos for each GPU" if search.goal.for_cost else "speed"
        lines.append(f"That is {ratio} the {what} of {search.space.preset.name} as given.")
    if (split := search.space.split) and winner.held_back_psnr_db is not None:
        lines.append(
            f"Its worst video has {number(winner.psnr_db)} dB among the {len(split.chosen_on)} that it was chosen on, "
            f"and {number(winner.held_back_psnr_db)} dB among {len(split.held_back)} that were held back."
        )
    if search.goal.min_psnr_db is None and not search.goal.lossless:
        lines.append("Nothing lossy was added. With --min-psnr it tries that too.")
    return lines


def _why_lost(trial: Trial, search: Search) -> str:
    winner = search.winner
    if problem := trial.shortfall(search.goal):
        return problem
    if winner is None or (search.score(trial) <= search.score(winner) and not trial.is_confirmed):
        return trial.passed_over or "was not run in full"
    if search.score(trial) < search.score(winner):
        unproven = "was not tried on the videos held back" if search.leader is not winner else ""
        return trial.passed_over or unproven or "may be faster, but noise cannot tell, and the winner gives up less"
    excess = f"{search.score(trial) / search.score(winner) - 1:.1%}"
    slower = f"costs {excess} more" if search.goal.for_cost else f"takes {excess} longer"
    if any(one.repeat is not None for one in trial.latest.recompiles):
        return f"{slower}, but recompiled while it was timed"
    if not trial.is_confirmed:
        return f"{slower} in screening"
    if search.goal.for_cost and trial.gpu_s / trial.total_s != winner.gpu_s / winner.total_s:
        return slower
    reading = speedup(winner.entry, trial.entry).reading
    return {"within noise": f"{slower}, which is within noise", None: f"{slower}, in one repeat"}.get(reading, slower)
