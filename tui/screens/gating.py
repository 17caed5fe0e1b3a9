"""The questions that lead to a gate's verdict: on marked runs, or on two labels."""

import asyncio
from dataclasses import replace

from rich.console import Group

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.gate import describe, rule
from runner.results.analysis.limits import Limits, parse_limits
from runner.results.analysis.pairing import pair_up
from runner.results.reports.pairing_report import pairing_report
from runner.results.reports.terminal import draw_report, plain
from runner.results.store.folders import load_history
from tui.screens.base import MainScreen
from tui.screens.dialogs import Ask, Pick, Reader


async def gate_runs(screen: MainScreen, comparison: Comparison) -> None:
    if limits := await _ask_limits(screen):
        rulings = await asyncio.to_thread(rule, replace(comparison, limits=limits))
        screen.app.push_screen(Reader("Gate", Group(*map(plain, describe(rulings) or ["No limit was given."]))))


async def gate_labels(screen: MainScreen) -> None:
    labels = list(dict.fromkeys(run.label for run in screen.bench.listings or [] if run.label))
    if len(labels) < 2:
        screen.tell("This needs runs with two different labels. l gives one, here or before a run.")
        return
    if (before := await screen.app.push_screen_wait(Pick("Which label is the baseline?", labels, labels[1]))) is None:
        return
    after = await screen.app.push_screen_wait(
        Pick("Which is held against it?", [one for one in labels if one != before])
    )
    if after and (limits := await _ask_limits(screen)):
        with screen.showing_refusals():
            report = await asyncio.to_thread(lambda: pairing_report(pair_up((before, after), load_history(), limits)))
            screen.app.push_screen(Reader("Gate", draw_report(report)))


async def _ask_limits(screen: MainScreen) -> Limits | None:
    question = "Limits against the baseline. You can add --fail-if-memory, --min-psnr and --max-latent-error."
    return await screen.app.push_screen_wait(Ask(question, parse_limits, "--fail-if-slower 3"))
