"""The regression gate: is any run slower than the baseline by more than a given share, beyond noise?"""

from dataclasses import dataclass
from typing import Literal

from runner.results.comparison import Comparison, Row

Outcome = Literal["passed", "inconclusive", "slower"]


@dataclass(frozen=True)
class Ruling:
    outcome: Outcome
    message: str


def rule_on_speed(comparison: Comparison, allowed_percent: float) -> list[Ruling]:
    return [_rule(row, allowed_percent) for row in comparison.rows[1:]]


def _rule(row: Row, allowed_percent: float) -> Ruling:
    gain = row.speedup
    assert gain is not None
    if gain.ratio is None:
        return Ruling("inconclusive", f"{row.name} cannot be compared: {gain.note}.")
    if gain.interval is None:
        return Ruling("inconclusive", f"{row.name} has no verdict from one repeat. Use --repeats 3, or --rounds 3.")
    change, most, least = (100 * (1 / ratio - 1) for ratio in (gain.ratio, *gain.interval))
    found = f"its time changed by {change:+.1f}% ({least:+.1f}% to {most:+.1f}%), and {allowed_percent:g}% is allowed"
    if least > allowed_percent:
        return Ruling("slower", f"{row.name} is slower: {found}.")
    return Ruling("passed", f"{row.name} passes: {found}.")
