"""What all screens share."""

import asyncio

import pytest

from runner import events
from tests.support.dashboard import dashboard
from tests.support.journals import MEMORY, gpu_sample, live_run, stored_run, with_output
from tests.support.machines import NO_GPU
from tui.model.workbench import Workbench
from tui.widgets.plot import Series, plot


@pytest.mark.parametrize("size", [(1, 1), (20, 8), (200, 60)])
async def test_no_size_crashes_it(size):
    with_output(stored_run(name="[/odd]"), 1, 1), stored_run(status="failed", step_ms=[1])
    with live_run("wan_ring2") as (journal, _):
        for event in (gpu_sample(0), *(events.StepEnded(rank, 0, 0, 5, MEMORY) for rank in (0, 1))):
            journal.append(event)
        async with dashboard(NO_GPU, size) as user:
            await user.waits_for(lambda: user.app.bench.listings)
            for key in [*"[[[3", "end", "space", "up", "space", *"[[z?q1o", "escape", "2"]:
                await user.press(key)
            await user.pilot.resize_terminal(80, 24)
            await user.sees("5.00 ms a step", "655/700 W")


async def test_help_and_the_palette_come_from_the_bindings():
    async with dashboard(NO_GPU, (120, 60)) as user:
        await user.sees("wan_fast")
        await user.press("?")
        await user.sees("o  Change any setting", "Move this run up the queue", "Close the dashboard")
        await user.press("escape", "2")
        await user.sees("Nothing is running")
        titles = [command.title for command in user.app.get_system_commands(user.app.screen)]
        assert [title for title in titles if "replay" in title or "Stop" in title] == []
        await user.press("1", "ctrl+p", *"tiny size")
        await user.sees("Use the tiny size")
        await user.press("enter")
        await user.sees("--size tiny")


async def test_the_theme_is_remembered(home):
    (home / "dashboard.json").write_text("{")
    async with dashboard(NO_GPU) as user:
        await user.press("3")
        await user.sees("No runs yet")
        await user.press(*"]zbeyGldrsg", "enter", "T")
    async with dashboard(NO_GPU) as user:
        assert not user.app.current_theme.dark


def test_a_chart_puts_a_point_at_its_label_and_keeps_a_spike_among_thousands():
    points = [(step, 100.0 if step == 5000 else 20.0) for step in range(1, 10_001)]
    lines = ["".join(text for text, _ in line) for line in plot([Series("", points, "primary")], 10_000, "", 64, 13)]
    spike, level = (next(line for line in lines if line.startswith(label)) for label in ("100┤", " 20┤"))
    assert [place for place, dot in enumerate(spike[4:]) if dot != " "] in ([29], [30], [29, 30])
    assert level[4:].count(" ") <= 1
    assert {len(line) for line in lines} == {64}


async def test_the_screen_under_a_dialog_catches_up_after_a_batch_of_updates(monkeypatch):
    monkeypatch.setattr(Workbench, "claim_listing", lambda bench: False)
    stored_run()
    async with dashboard(NO_GPU) as user:
        await user.sees("✓ tiny Wan")
        await user.press("n")
        await user.sees("How many rounds?")
        with user.app.batch_update():
            user.app.bench.list_runs()
            await asyncio.sleep(1)
        await user.sees("Last run:", patience_s=20)
