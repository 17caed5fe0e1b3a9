"""From a request to runs in the queue, with a question if it cannot start as it is."""

import asyncio
from pathlib import Path

from runner.preflight.schedule import Schedule
from runner.results.store.labels import note_request, request_names
from runner.supervisor.detached import start_detached
from tui.model.request import Offer, Request, plan_or_offer
from tui.model.tuning import split_flags, start_tuning
from tui.screens.base import MainScreen
from tui.screens.dialogs import Ask, Pick
from vidbench.settings.values import preset_of


async def start(screen: MainScreen, request: Request) -> None:
    def queue_or_offer() -> tuple[Schedule, list[Path]] | Offer:
        """In one thread, which goes on to its end even if the user quits."""
        outcome = plan_or_offer(request.read_again(), screen.bench.machine())
        return outcome if isinstance(outcome, Offer) else (outcome, _queue(outcome))

    with screen.showing_refusals():
        outcome = await asyncio.to_thread(queue_or_offer)
        if isinstance(outcome, Offer):
            if (way := await screen.app.push_screen_wait(Pick(outcome.reason, list(outcome.ways)))) is None:
                return
            outcome = outcome.ways[way], await asyncio.to_thread(_queue, outcome.ways[way])
        planned, folders = outcome
        screen.show_queued(folders)
        if planned.skipped:
            screen.complain(f"Skipped {', '.join(one.name for one in planned.skipped)}. {planned.skipped[0].reason}")


async def tune(screen: MainScreen, request: Request) -> None:
    question = "Find the fastest settings. You can add --world-size 4, --max-memory 60GB, --min-psnr 30 or --lossless."
    if (flags := await screen.app.push_screen_wait(Ask(question, split_flags, "--budget 30m"))) is None:
        return
    with screen.showing_refusals():
        await asyncio.to_thread(start_tuning, request, flags)
        screen.tell("The search has begun. Its winner will join your presets, and F follows it.")


def _queue(planned: Schedule) -> list[Path]:
    if label := planned.plans[0].label:
        plans = [plan for plan in planned.plans if plan.kind.times_the_workload]
        runs = [name for plan in plans for name in request_names(plan.name, preset_of(plan.command))]
        note_request(label, [*runs, *(one.name for one in planned.skipped)])
    return start_detached(planned.plans)
