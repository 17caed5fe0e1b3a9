import pytest

from runner import events
from runner.results.analysis.comparison import Comparison
from runner.results.analysis.gate import rule
from runner.results.analysis.limits import Limits
from runner.results.reports.exports.formats import FORMATS
from tests.support.journals import compared, stored_run
from tests.support.program import call


def projected(gigabytes, **more):
    """Ten steps of 25 ms, with 3 s of encode and decode."""
    facts = events.Observed({"bytes_per_repeat": gigabytes * 10**9, "collectives_per_repeat": 40} | more)
    extra = [facts, events.Checked("unchecked", "")]
    return stored_run("wan_ulysses4", [25.0] * 3, extra=extra, placement="projected", link_bandwidth=100)


@pytest.mark.parametrize(("gigabytes", "hidden", "step_ms"), [(10, 0, (35, 35)), (10, 6, (29, 35)), (50, 40, (50, 75))])
def test_the_best_case_hides_only_what_can_be_hidden_and_both_have_the_decode(gigabytes, hidden, step_ms):
    projection = projected(gigabytes, hidden_bytes_per_repeat=hidden * 10**9, decode_bytes_per_repeat=10**10).projection
    assert projection.step_ms == pytest.approx(step_ms)
    assert projection.total_s == pytest.approx([3.1 + ms / 100 for ms in step_ms])


def test_a_projection_is_called_one_everywhere_and_is_never_ranked(capsys):
    run = projected(10, hidden_bytes_per_repeat=10**10)
    comparison = compared(stored_run(), run)
    assert comparison.rows[1].speedup.projected == pytest.approx((4 / 3.35, 4 / 3.25))
    rulings = rule(Comparison(comparison.entries, Limits(slower_percent=5)))
    assert (comparison.frontier, rulings[0].outcome) == ([], "inconclusive")
    texts = [
        call(capsys, "runs")[1],
        call(capsys, "show", run.id)[1],
        *(FORMATS[kind](comparison) for kind in ("md", "csv", "json")),
    ]
    assert ["projected" in text for text in texts] == [True] * 5


def test_a_shared_decode_counts_once_and_its_traffic_lowers_a_projected_speed_up():
    assert (stored_run("wan_fast4").decode_s, stored_run("wan_fast4").total_s) == (2, 4)
    gain = compared(stored_run(), projected(0, decode_bytes_per_repeat=75 * 10**9)).rows[1].speedup
    assert gain.projected == pytest.approx((1, 1))
