"""Means with their 95% intervals."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Score:
    """A mean and its 95% interval, times 100."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.1f} ({self.low:.1f}–{self.high:.1f})"


def summarise(values: Sequence[float]) -> Score:
    """Wilson's interval for right-or-wrong scores, and Student's for any others."""
    n, mean = len(values), statistics.fmean(values)
    bounded = all(0 <= value <= 1 for value in values)
    if bounded and (n == 1 or set(values) <= {0, 1}):
        centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    else:
        centre = mean
        half = student_t(n - 1) * statistics.stdev(values) / math.sqrt(n) if n > 1 else 0.0
    low, high = min(centre - half, mean), max(centre + half, mean)
    if bounded:
        low, high = max(low, 0.0), min(high, 1.0)
    return Score(100 * mean, 100 * low, 100 * high)


def difference(gains: Sequence[float]) -> Score:
    """The mean of paired differences, with Student's interval."""
    n, mean = len(gains), statistics.fmean(gains)
    spread = statistics.stdev(gains) if n > 1 else 0.0
    # Where no example differs from another, the rule of three bounds how many unseen ones could.
    half = student_t(n - 1) * spread / math.sqrt(n) if spread else min(3 / n, 2)
    return Score(100 * mean, 100 * (mean - half), 100 * (mean + half))


def student_t(degrees: int) -> float:
    """The two-sided 95% quantile: from a table while the series is poor, then by the series."""
    if degrees <= 4:
        return (12.706, 4.303, 3.182, 2.776)[degrees - 1]
    first = (_Z**3 + _Z) / (4 * degrees)
    return _Z + first + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * degrees**2)
