"""From a request to runs in the queue, with a question if it cannot start as it is."""

import asyncio
from pathlib import Path

from runner.errors import Refusal
from runner.settings.schedule import Schedule
from runner.supervisor.detached import start_detached
from tui.model.request import Offer, Request, plan_or_offer
from tui.screens.base import MainScreen
from tui.screens.dialogs import Pick


async def start(screen: MainScreen, request: Request) -> None:
    def queue_or_offer() -> tuple[Schedule, list[Path]] | Offer:
        """In one thread, which goes on to its end even if the user quits."""
        outcome = plan_or_offer(request.read_again(), screen.bench.machine())
        return outcome if isinstance(outcome, Offer) else (outcome, start_detached(outcome.plans))

    try:
        outcome = await asyncio.to_thread(queue_or_offer)
        if isinstance(outcome, Offer):
            if (way := await screen.app.push_screen_wait(Pick(outcome.reason, list(outcome.ways)))) is None:
                return
            outcome = outcome.ways[way], await asyncio.to_thread(start_detached, outcome.ways[way].plans)
    except Refusal as refusal:
        screen.complain(refusal)
        return
    planned, folders = outcome
    screen.show_queued(folders)
    if planned.skipped:
        screen.complain(f"Skipped {', '.join(one.name for one in planned.skipped)}. {planned.skipped[0].reason}")
