"""The confidence interval of a ratio of two times.

The steps of a repeat rise and fall together, so a repeat is one sample. The repeats of a process share its luck in
memory layout and tuning, so where there are several processes, a process is one sample.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

CONFIDENCE = 0.95
MOST_ROUNDS = 100
# The standard deviation between processes that is assumed where there is only one.
PROCESS_NOISE = {"gpu": 0.012, "cpu": 0.1}
# Two or three rounds can agree by chance far better than the machine repeats itself.
_LEAST_NOISE = 0.002


@dataclass(frozen=True)
class Estimate:
    """`noise` lists the independent parts of the relative variance, each with its degrees of freedom."""

    seconds: float
    noise: tuple[tuple[float, float], ...]
    processes: int = 1


def estimate(repeats_by_process: Sequence[Sequence[float]], process_noise: float) -> Estimate:
    medians = [median(repeats) for repeats in repeats_by_process]
    if len(medians) > 1:
        relative_variance, freedom = _noise_of_mean(medians)
        return Estimate(fmean(medians), ((relative_variance + _LEAST_NOISE**2, freedom),), len(medians))
    if len(repeats := repeats_by_process[0]) == 1:
        return Estimate(medians[0], ())
    relative_variance, freedom = _noise_of_mean(repeats)
    # A median varies more than a mean, by up to this factor.
    return Estimate(medians[0], ((relative_variance * math.pi / 2, freedom), (process_noise**2, math.inf)))


def ratio_interval(numerator: Estimate, denominator: Estimate) -> tuple[float, float] | None:
    """A t interval on the logarithm. None if a side has a single sample."""
    if not numerator.noise or not denominator.noise:
        return None
    from scipy.special import stdtrit  # Late, because it is slow to import.

    parts = numerator.noise + denominator.noise
    total = sum(part for part, _ in parts)
    if numerator.processes == denominator.processes > 1:
        freedom = sum(freedom for _, freedom in parts)  # Student's. Welch's is too timid with so few, equal samples.
    else:
        unsureness = sum(part**2 / freedom for part, freedom in parts)
        freedom = total**2 / unsureness if unsureness else math.inf
    margin = math.exp(stdtrit(freedom, (1 + CONFIDENCE) / 2) * math.sqrt(total))
    ratio = numerator.seconds / denominator.seconds
    return ratio / margin, ratio * margin


def rounds_to_settle(speedup_interval: tuple[float, float], rounds: int, allowed_percent: float) -> int:
    """With how many rounds a side the whole interval would be slower than allowed, if its middle and the noise stay."""
    from scipy.special import stdtrit

    def width(count: int) -> float:
        """In standard deviations of one process."""
        return float(stdtrit(2 * count - 2 if count > 1 else math.inf, (1 + CONFIDENCE) / 2)) * math.sqrt(2 / count)

    low, high = map(math.log, speedup_interval)
    deviation, excess = (high - low) / 2 / width(rounds), -(low + high) / 2 - math.log1p(allowed_percent / 100)
    more = range(rounds + 1, MOST_ROUNDS + 1)
    return next((count for count in more if deviation * width(count) < excess), MOST_ROUNDS + 1)


def _noise_of_mean(samples: Sequence[float]) -> tuple[float, float]:
    return variance(samples) / fmean(samples) ** 2 / len(samples), len(samples) - 1
