"""The dashboard, driven by keys."""

import asyncio
import subprocess
import sys

import pytest

from runner import events
from runner.results.journal import JournalWriter
from runner.results.store import load_history, new_run_folder
from runner.supervisor.queue import hold_ticket
from tests.support.journals import MEMORY, begin_run, stored_run
from tui.app import Dashboard
from tui.widgets.row_table import RowTable


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(pilot, text, patience_s=240):
    async with asyncio.timeout(patience_s):
        while text not in screen_text(pilot.app):
            await pilot.pause(0.1)


async def move_to(pilot, name):
    table = pilot.app.screen.query_one("#presets", RowTable)
    await pilot.press("ctrl+home")
    while table.current != name:
        await pilot.press("down")


async def test_from_two_presets_to_an_exported_comparison(home, tmp_path):
    (home / "presets").mkdir()
    for name, parent in (("a_plain", "wan_stock"), ("a_ring", "wan_ring2")):
        (home / "presets" / f"{name}.toml").write_text(f"extends = '{parent}'\nsize = 'tiny'\nscope = 'denoise'")
    async with Dashboard().run_test(size=(120, 40)) as pilot:
        await until(pilot, "a_ring")
        for name in ("a_plain", "a_ring"):
            await move_to(pilot, name)
            await pilot.press("space")
        await pilot.press("enter")
        await until(pilot, "1 queued")
        await pilot.press("q")

    async with Dashboard().run_test(size=(120, 40)) as pilot:
        await until(pilot, "a_ring · tiny")
        await until(pilot, "repeat 3: denoise took")
        async with asyncio.timeout(60):
            while pilot.app.follower.active:
                await pilot.pause(0.1)
        await pilot.press("3")
        await until(pilot, "0 of 2 marked")
        await pilot.press("space", "down", "b")
        await until(pilot, "baseline")
        await pilot.press("e", "ctrl+u", *str(tmp_path / "out.md"), "enter")
        await pilot.pause()
    assert [(run.status, run.world_size) for run in load_history().results] == [("ok", 2), ("ok", 1)]
    assert "Baseline a_plain:" in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize("size", [(80, 24), (120, 40)])
async def test_a_run_started_elsewhere_shows_live_with_its_gpu_and_recompiles(size):
    folder = new_run_folder()
    with JournalWriter(folder) as journal:
        plan = begin_run(journal, folder, "wan_compile")
        with hold_ticket(folder.name, plan):
            async with Dashboard().run_test(size=size) as pilot:
                journal.append(events.StepEnded(rank=0, repeat=0, step=0, ms=1637, memory=MEMORY))
                journal.append(events.GpuSample(0, 99, 2**35, 2**36, 655, 700, 68, 1980, None, ["hardware thermal"]))
                journal.append(events.Recompiled(0, "denoise", 0, 0, "forward", "size of [/x] changed"))
                for text in ("1,637 ms a step", "655/700 W", "! hardware", "[/x]"):
                    await until(pilot, text, 20)


@pytest.mark.parametrize("size", [(1, 1), (20, 8), (250, 70)])
async def test_no_size_crashes_it(size):
    stored_run(name="[/odd]"), stored_run(status="failed", step_ms=[1])
    async with Dashboard().run_test(size=size) as pilot:
        for key in ("2", "3", "space", "down", "space", "]", "]", "1"):
            await pilot.press(key)
            await pilot.pause(0.25)
        assert pilot.app.current_mode == "presets"


def test_without_a_terminal_it_points_to_the_headless_program():
    finished = subprocess.run(
        [sys.executable, "-c", "from tui.main import main; raise SystemExit(main())"], capture_output=True, text=True
    )
    assert (finished.returncode, "python -m runner" in finished.stderr) == (2, True)
