"""Each screen at both sizes, as text. `UPDATE_SNAPSHOTS=1 pytest tests/tui/test_snapshots.py` writes them anew."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from runner import events
from runner.events import encode_event
from runner.results.store.folders import LOG
from runner.results.store.journal import JOURNAL
from tests.support.dashboard import copy_examples, dashboard
from tests.support.journals import gpu_sample, opening_events
from tests.support.machines import with_gpus
from vidbench.home import runs_folder

SNAPSHOTS = Path(__file__).with_name("snapshots")
START = 1_800_000_000


def write_eight_ranks():
    """Rank 5 straggles on a hot card, and one step recompiles."""
    folder = runs_folder() / "20270115-080000-8gpu"
    timed = [(0, event) for event in opening_events(folder, "wan_ulysses4_compile", ulysses_degree=8)[1]]
    for rank in range(8):
        timed.append((1, events.PhaseStarted(rank, "denoise", 0)))
        for step in range(24):
            ms, memory = 900 if step == 9 else 300, events.Memory((14 + step % 2) * 2**30, 20 * 2**30, 2**31)
            timed.append((2 + step, events.StepEnded(rank, 0, step, ms, memory, 0 if rank == 5 else 80)))
            hot = ["hardware thermal"] * (rank == 5)
            timed += [(2 + step, gpu_sample(rank, 60 + 13 * (step % 4), ["power cap", *hot]))] * 4
    timed.append((11, events.Recompiled(0, "denoise", 0, 9, "forward", "size of hidden_states changed")))
    timed.append((27, events.RunEnded("cancelled")))
    folder.mkdir()
    lines = [
        encode_event(msgspec.structs.replace(event, at=START + at))
        for at, event in sorted(timed, key=lambda pair: pair[0])
    ]
    (folder / JOURNAL).write_bytes(b"".join(lines))
    (folder / LOG).write_text("a line of the log\n")


async def presets(user):
    await user.sees("✓ Wan")
    await user.press("down", "space", *["down"] * 7)


async def form(user):
    await user.sees("✓ Wan")
    await user.press("o")
    await user.find("compile")
    await user.press("down", "down", "space")


async def replay(user, run_id, tenths):
    await user.press("3")
    await user.sees("of 7 marked")
    await user.find(run_id)
    await user.press("enter")
    await user.sees("replay,")
    await user.press("p", *"," * 10, *"." * tenths)


async def live(user):
    await replay(user, "8gpu", 9)


async def ranks(user):
    await live(user)
    await user.press("]", "]", "z")


async def history(user):
    await user.press("3")
    await user.sees("of 7 marked")
    await user.press("down", "space", "down", "b")


async def keys(user):
    await user.sees("✓ Wan")
    await user.press("?")


@pytest.mark.parametrize("size", [(80, 24), (120, 40)], ids="{0[0]}x{0[1]}".format)
@pytest.mark.parametrize("scene", [presets, form, live, ranks, history, keys])
async def test_screen(scene, size):
    copy_examples()
    write_eight_ranks()
    path = SNAPSHOTS / f"{scene.__name__}-{size[0]}x{size[1]}.txt"
    async with dashboard(with_gpus(2), size) as user:
        await scene(user)
        # A preset that is tight on the card is traced, which takes a while.
        await user.waits_for(lambda: not re.search(r"\d  … |Finding out", user.text), 120)
        if os.environ.get("UPDATE_SNAPSHOTS"):
            await asyncio.sleep(5)  # until the probe and the first polls have landed
            path.write_text(user.text, encoding="utf-8")
        expected = path.read_text(encoding="utf-8")
        with suppress(AssertionError):
            await user.waits_for(lambda: user.text == expected, 20)
        assert user.text == expected
