import pytest
from markdown_it import MarkdownIt
from runner.results.markdown import to_markdown

from runner.results.comparison import Comparison
from runner.results.speedup import speedup
from tests.support.journals import stored_run

HOSTILE = "=a|b `c` <b>d</b> **e** _f_ [g](http://h.example) ~~i~~ &amp; \\ ``` #1"


@pytest.mark.parametrize(
    ("changes", "ratio", "basis"),
    [
        ({}, 12 / 6, "total"),
        ({"scope": "denoise"}, 3, "denoise"),
        ({"weights": "random"}, 3, "denoise"),
        ({"num_inference_steps": 5}, 3, "step"),
    ],
)
def test_the_speed_up_compares_like_with_like(changes, ratio, basis):
    gain = speedup(stored_run(step_ms=[900] * 3), stored_run(step_ms=[300] * 3, **changes))
    assert (gain.ratio, gain.basis) == (pytest.approx(ratio), basis)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"num_frames": 49}, "num_frames"),
        ({"guidance_scale": 1}, "guidance"),
        ({"size": "tiny"}, "tiny"),
        ({"ring_degree": 2, "placement": "shared"}, "shared"),
        ({"status": "failed"}, "did not succeed"),
    ],
)
def test_unlike_runs_get_no_speed_up(changes, reason):
    gain = speedup(stored_run(), stored_run(**changes))
    assert gain.ratio is None
    assert reason in gain.note


def test_only_differences_are_listed():
    table = Comparison([stored_run("wan_eager"), stored_run("wan_flash")]).differences()
    assert table.rows == [["attention_provider", "cudnn", "auto → fa3"]]


def test_users_text_stays_text_in_markdown():
    comparison = Comparison([stored_run(name=HOSTILE), stored_run(prompt=HOSTILE + "\n\x1b[31m")])
    markdown = to_markdown(comparison.report())
    tokens = MarkdownIt("gfm-like").parse(markdown)
    inline = [child for token in tokens if token.type == "inline" for child in token.children]
    assert {child.type for child in inline} == {"text"}
    assert {HOSTILE, HOSTILE + " \\x1b[31m"} <= {child.content for child in inline}
    assert "\x1b" not in markdown
    assert [HOSTILE in token.content for token in tokens if token.type == "fence"] == [True]
