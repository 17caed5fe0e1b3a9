import pytest

from runner.preflight.planning import preflight
from runner.preflight.schedule import schedule
from runner.preflight.suites import load_suite
from tests.support.group import plan_for
from tests.support.machines import NO_GPU
from vidbench.errors import Refusal
from vidbench.settings.presets import load_preset
from vidbench.settings.prompts import read_prompts

PROMPTS = ("a fox, #1 of 2", "海辺の猫 \u2028 at dusk")
CLEAN = "\n".join(PROMPTS) + "\n"


def saved(tmp_path, content):
    (path := tmp_path / "mine.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n \n" + CLEAN.replace("\n", " \t\n\n"),
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff", 1),
        CLEAN * 2,
        CLEAN.replace(" ", "\xa0"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_prompts(saved(tmp_path, text)) == PROMPTS


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("\n\n", {}, "has no prompts"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        ("café".encode("cp1252"), {}, "not UTF-8"),
        (b"a" * 1_000_001, {}, "limit of 1,000,000 bytes"),
        ("\n".join(map(str, range(501))), {"seeds": "0,1"}, "1,002 pairs, over the limit of 1,000"),
        (CLEAN, {"prompt": "a cat"}, "both are given"),
    ],
    ids=["empty", "UTF-16", "cp1252", "large", "many", "with a prompt"],
)
def test_refusals(tmp_path, content, settings, message):
    with pytest.raises(Refusal, match=message):
        plan_for(NO_GPU, prompts=saved(tmp_path, content), **settings)


def test_each_prompt_is_made_with_each_seed_in_a_timed_repeat(tmp_path):
    plan = plan_for(NO_GPU, prompts=saved(tmp_path, CLEAN), seeds="5, 2")
    assert (plan.requests, plan.actual.repeats) == ([(prompt, seed) for prompt in PROMPTS for seed in (5, 2)], 4)


def test_the_shipped_set_has_short_and_long_prompts():
    words = sorted(len(prompt.split()) for prompt in read_prompts("varied"))
    assert (len(words), words[0] < 8, words[-1] > 50) == (16, True, True)
    with pytest.raises(Refusal, match="varied"):
        read_prompts("varried")


def test_a_flag_for_one_prompt_replaces_a_presets_file(tmp_path):
    (tmp_path / "many.toml").write_text('extends = "wan_stock"\nprompts = "varied"\nseeds = [1, 2]')
    plan = preflight(load_preset(str(tmp_path / "many.toml")), {"prompt": "a cat"}, NO_GPU)
    assert plan.requests == [("a cat", 1), ("a cat", 2)]


def test_only_the_first_round_of_a_suites_baseline_makes_yardsticks():
    plans = schedule(load_suite("shapes").members({"yardsticks": True}), NO_GPU, rounds=2).plans
    assert [place for place, plan in enumerate(plans) if plan.actual.yardsticks] == [0]
    assert {(plan.actual.size, plan.actual.weights) for plan in plans} == {("full", "pretrained")}
