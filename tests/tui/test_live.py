"""The live screen, on journals that the test writes as it goes."""

import time

from runner import events
from runner.results.store.folders import LOG
from tests.support.dashboard import copy_examples, dashboard
from tests.support.journals import MEMORY, gpu_sample, live_run, stored_run
from tests.support.machines import NO_GPU
from tui.model.log_tail import LINES_KEPT, LogTail


async def test_a_run_started_elsewhere_shows_with_its_baseline_gpu_and_recompiles():
    stored_run(step_ms=[2459])
    stored_run(step_ms=[999], num_frames=49)
    stored_run("wan_eager", step_ms=[2000])
    with live_run("wan_compile") as (journal, _):
        async with dashboard(NO_GPU) as user:
            journal.append(events.StepEnded(rank=0, repeat=0, step=0, ms=1637, memory=MEMORY))
            journal.append(gpu_sample(0, reasons=["hardware thermal"]))
            journal.append(events.Recompiled(0, "denoise", 0, 0, "forward", "[/x] changed"))
            await user.sees("1,637 ms a step", "(wan_stock 2,459)", "recompiles 1 (!)", "R recompile", "L limit")
            await user.sees("655/700 W", "! too hot", "GPU 0: hardware thermal", "[/x]")
            await user.press("3")
            await user.find("wan_eager")
            await user.press("b", "2")
            await user.sees("(wan_eager 2,000)")


async def test_a_long_load_shows_signs_of_life():
    with live_run() as (journal, _):
        journal.append(events.PhaseStarted(0, "load", None, at=time.time() - 125))
        journal.append(events.HostSample(37, 2**30, 2**33, 112 * 2**20, at=time.time() + 600))
        async with dashboard(NO_GPU, (80, 24)) as user:
            await user.sees("load  for 2:", "CPU 37%", "receiving 112 MiB/s")


async def test_a_failure_shows_its_first_cause_its_rank_and_what_to_try():
    with live_run("wan_ring2") as (journal, _):
        async with dashboard(NO_GPU, (80, 24)) as user:
            journal.append(events.Failed(0, "denoise", "Connection closed by peer", at=time.time() + 1))
            journal.append(events.Failed(1, "decode", "OutOfMemoryError: CUDA out of memory."))
            journal.append(events.RunEnded("failed"))
            await user.sees("✗ Rank 1 failed in decode: OutOfMemoryError", "→ Try --vae_tiling")


async def test_the_search_finds_a_line_that_a_flood_has_buried():
    with live_run() as (_, folder):
        (folder / LOG).write_text(
            "the \x1b[31mNeedle\x1b[0m [/x] \x1b]0;title\n" + f"{'noise ' * 9}\n" * 100_000 + "last"
        )
        async with dashboard(NO_GPU, (80, 24)) as user:
            await user.press("[")
            await user.sees("last", "the end only")
            await user.find("needle")
            await user.sees("the Needle [/x] \\x1b]0;title", "1 matching")
            await user.press("escape")
            await user.sees("last")


def test_the_log_keeps_a_bounded_tail_of_what_a_terminal_would_show(tmp_path):
    log = tmp_path / LOG
    tail = LogTail(log)
    assert not tail.catch_up()
    for piece in (b"old\n" * 50_000, b"x" * 500_000, b"\n10%\r", b"20%\r", b"\nwin\r\n\xff", b" 1/2\r 2/2"):
        with log.open("ab") as file:
            file.write(piece)
        assert tail.catch_up()
    assert len(tail.lines) == LINES_KEPT
    assert [*list(tail.lines)[-3:], tail.last_line] == ["x" * 1000, "20%", "win", " 2/2"]


async def test_a_stored_run_replays_to_its_end_and_back():
    copy_examples()
    async with dashboard(NO_GPU) as user:
        await user.press("3")
        await user.sees("of 6 marked")
        await user.find("e562")
        await user.press("enter")
        await user.sees("replay,")
        await user.press("p", *"." * 10)
        await user.sees("✓ ok", "2,469 ms a step", "check passed", "at 100%")
        assert "x Stop" not in user.text
        await user.press(*"," * 10)
        await user.sees("starting workers", "0/4", "at 0%")
        await user.press("escape")
        await user.sees("of 6 marked")
