"""The presets screen and its form, with a stand-in for the GPUs."""

import shlex
import time

from msgspec.structs import replace

from runner.cli.flags import Parser, overrides_from
from runner.cli.run import add_run_flags
from runner.preflight.plan import Seat
from runner.results.store.folders import set_label
from runner.tuning.live import LiveSearch, Point, publish, publish_start
from tests.support.dashboard import dashboard
from tests.support.journals import live_run, stored_run
from tests.support.machines import NO_GPU, with_gpus
from vidbench.settings.merging import merge
from vidbench.settings.presets import load_preset


def write_preset(home, name, text):
    (home / "presets").mkdir(exist_ok=True)
    (home / "presets" / f"{name}.toml").write_text(text)


async def test_two_keys_start_a_run_without_a_download(started):
    async with dashboard(with_gpus()) as user:
        await user.press("enter")
        await user.sees("is not downloaded yet", "Download it")
        await user.press("enter")
        await user.waits_for(lambda: started)
    assert [(plan.preset, plan.actual.weights, plan.actual.size) for plan in started] == [
        ("wan_stock", "random", "full")
    ]


async def test_a_preset_that_cannot_run_offers_what_can(started):
    async with dashboard(with_gpus()) as user:
        await user.find("wan_ulysses4")
        await user.sees("✗ 4 ranks need 4 GPUs")
        await user.press("enter")
        await user.sees("A projection", "All ranks on one GPU", "The tiny size")
        assert "Random weights:" not in user.text
        await user.press("enter")
        await user.waits_for(lambda: started)
    assert (started[0].actual.placement, started[0].actual.world_size) == ("projected", 4)


async def test_a_suite_runs_in_rounds_on_the_chosen_gpus(started):
    async with dashboard(with_gpus(4)) as user:
        await user.find("suite vace")
        await user.press("w", "g")
        await user.sees("Space ticks")
        await user.press("down", "space", "down", "down", "space", "enter", "n")
        await user.answer(2)
        await user.sees("GPUs 1,3, 2 rounds")
        await user.press("enter")
        await user.waits_for(lambda: started)
    assert [plan.actual.gpus for plan in started] == [(1,), (1, 3), (1, 3)] * 2
    assert len({plan.seat.group for plan in started}) == 1


async def test_each_member_of_a_matrix_shows_its_own_last_run(home):
    (home / "presets" / "suites").mkdir(parents=True)
    (home / "presets" / "suites" / "lengths.toml").write_text(
        'presets = ["wan_stock"]\n[matrix]\nnum_frames = [5, 49, 121]'
    )
    for frames, ms in ((49, 700), (121, 2400)):
        stored_run(step_ms=[ms], num_frames=frames, seat=Seat(variant=f"num_frames={frames}"))
    async with dashboard(with_gpus(), (200, 60)) as user:
        await user.find("lengths")
        await user.sees("wan_stock num_frames=121", "ms a step")
        assert "none yet" in user.line_with("wan_stock num_frames=5 ")
        assert "700 ms a step" in user.line_with("wan_stock num_frames=49")
        assert "2,400 ms a step" in user.line_with("wan_stock num_frames=121")


async def test_the_form_validates_as_you_type_and_saves_a_preset(home):
    async with dashboard(with_gpus(), (80, 24)) as user:
        await user.press("o")
        await user.find("num_frames")
        await user.press("enter", "x")
        await user.sees("✗ num_frames cannot be 'x'")
        await user.press("enter", "backspace", "5", "0")
        await user.sees("Use 49 or")
        await user.press("backspace", "3", "enter")
        await user.sees("✓ This can run here")
        await user.find("offload")
        await user.press("enter", "down", "enter")
        await user.find("tf32")
        await user.press("space")
        await user.find("seed")
        await user.press("enter", "7", "escape", "s")
        await user.answer("../evil")
        await user.sees("A name has")
        await user.answer("Mine")
        await user.sees("─ Mine ─")
    saved = load_preset("mine")
    assert saved.layers[-1] == {"num_frames": 53, "offload": "auto", "tf32": True}
    assert merge(saved.layers)["seed"] == 31337


async def test_saving_rewrites_only_the_presets_own_file(home):
    write_preset(home, "base", 'extends = "wan_eager"\ncompile_mode = "default"\ninductor_flags = true\nseed = 5')
    write_preset(home, "other", "seed = 1")
    async with dashboard(with_gpus()) as user:
        await user.find("base")
        await user.press("o")
        await user.find("compile_mode")
        await user.press("enter", "up", "enter", "s")
        await user.answer("other")
        await user.sees("You have a preset other already")
        await user.answer("base")
        await user.sees("Rewrite")
        await user.press("y")
        await user.is_told("Saved")
    assert load_preset("base").layers[-1] == {"compile_mode": "none", "seed": 5}
    assert merge(load_preset("base").layers)["fuse_qkv"]


async def test_the_copied_command_means_what_the_screen_would_run(started):
    prompt = "-a 'b' $(c) [/d]"
    async with dashboard(with_gpus()) as user:
        await user.press("w", "o")
        await user.find("prompt")
        await user.press("enter", *prompt, "enter", "escape", "y", "enter")
        await user.waits_for(lambda: started)
        arguments = add_run_flags(Parser("", "")).parse(shlex.split(user.app.clipboard)[3:])
    assert overrides_from(arguments) == {"weights": "random", "prompt": prompt}
    assert started[0].actual.prompt == prompt


async def test_a_broken_file_hides_nothing_and_is_picked_up_when_mended(home):
    write_preset(home, "[red]odd", "num_frame = 3")
    async with dashboard(NO_GPU) as user:
        await user.sees("wan_fast", "1 broken")
        await user.press("end")
        await user.sees("[red]odd", "invalid", "num_frames?")
        await user.press("o", "i", "escape", "y", "enter")
        await user.is_told("num_frame")
        write_preset(home, "[red]odd", "num_frames = 5")
        await user.stops_seeing("1 broken")


async def test_a_file_from_elsewhere_can_be_opened_and_diagnosed(tmp_path, started):
    (tmp_path / "far.toml").write_text('extends = "hunyuan_trim"')
    async with dashboard(NO_GPU) as user:
        await user.press("O")
        await user.answer(tmp_path / "far.toml")
        await user.sees("─ far ─")
        await user.press("a")
        await user.waits_for(lambda: started)
    assert (started[0].preset, started[0].actual.scope) == ("far", "attention")


async def test_a_kernel_of_ones_own_and_a_label_reach_the_run(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").touch()
    async with dashboard(with_gpus()) as user:
        await user.find("wan_stock")
        await user.press("w", "l", *"new", "enter", "o", "slash", *"attention_p", "enter", "enter")
        await user.sees("your own file.py:function")
        await user.press("end", "enter")
        await user.press(*"k.py:f", "enter")
        await user.sees("This can run here")
        await user.press("r")
        await user.waits_for(lambda: started)
    assert (started[0].actual.attention_provider, started[0].label) == (f"{tmp_path}/k.py:f", "new")


async def test_a_search_that_cannot_start_says_why():
    async with dashboard(NO_GPU) as user:
        await user.find("wan_stock")
        await user.press("f")
        await user.sees("--max-memory")
        await user.press(*"--min-psnr=30", "enter")
        await user.is_told("Random weights make noise")


async def test_families_are_a_key_away_and_a_recipe_is_typed_in_the_form():
    async with dashboard(with_gpus(), (80, 24)) as user:
        await user.sees("Presets: Wan")
        await user.press("right", "right")
        await user.sees("Presets: Cosmos3", "─ cosmos3_stock ")
        await user.find("hunyuan")
        await user.press("m", "home", "enter")
        await user.sees("Presets: Wan", "─ wan_stock ")
        await user.press("o")
        await user.find("lora")
        await user.press("enter", *"a/b:0.5", "enter")
        await user.sees("--lora a/b:0.5")


async def test_at_80_columns_a_long_value_shows_whole_and_the_queue_has_a_long_name_with_its_label():
    with live_run("wan_compile_cudagraph") as (_, folder):
        set_label(folder, "after the upgrade")
        async with dashboard(NO_GPU, (80, 24)) as user:
            await user.press("1")
            await user.sees("wan_compile_cudagraph (after the upgrade)", "wan_stock")
            assert sum("wan_" in line for line in user.text.splitlines()[3:13]) == 9
            await user.press("o")
            await user.sees("Settings of")
            await user.find("negative_prompt")
            await user.press("enter")
            user.app.focused.insert("first " + "and more " * 20 + "last")
            await user.waits_for(lambda: "first and" in user.text.partition("steers away")[2].partition("✓")[0])
            assert "more last" in user.text.partition("steers away")[2].partition("✓")[0]


async def test_a_search_shows_its_candidates_its_best_and_its_budget_and_then_its_report():
    points = [Point("as given", 1, None, True, False), Point("8 steps", 3, 22.5, False, False)]
    search = LiveSearch("wan_stock", 35, [*points, Point("plan", 2.5, 37, True, True)], "sea: full", 900)
    async with dashboard(NO_GPU, (80, 24)) as user:
        await user.press("F")
        await user.sees("No search has been started here")
        publish(search)
        await user.sees("The best so far: plan, 2.50×, 37.0 dB", "★", "8 steps")
        await user.sees("15:00 of the budget left. Waiting to start: sea: full")
        publish_start(time.time() - 1000)
        await user.sees("0:00 of the budget left. Now: sea: full")
        publish(replace(search, report="Use plan: 3 s a video."))
        await user.sees("Use plan: 3 s a video.")
