"""Means with their 95% intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from promptflow_icl.display import ShownAsText

_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Score(ShownAsText):
    """A mean and its 95% interval, times 100."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.1f} ({self.low:.1f}–{self.high:.1f})"

    def __format__(self, spec: str) -> str:
        """With "+", as a gain."""
        if spec == "+":
            return f"{self.mean:+.1f} ({self.low:+.1f} to {self.high:+.1f})"
        return format(str(self), spec)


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
    scale = scale_of(values)
    return Score(scale * mean, scale * low, scale * high)


def scale_of(values: Iterable[float]) -> int:
    """A share is shown times 100. Format 1 runs may hold other scores, such as a mark of 4."""
    return 100 if all(0 <= value <= 1 for value in values) else 1


def difference(gains: Sequence[float], scale: int = 100) -> Score:
    """Paired differences, with Agresti and Min's interval for wins and losses, else Student's."""
    n, mean = len(gains), statistics.fmean(gains)
    if set(gains) <= {-1, 0, 1} or n == 1:
        centre = sum(gains) / (n + 2)
        half = _Z * math.sqrt(max(sum(map(abs, gains)) + 1 - (n + 2) * centre**2, 0)) / (n + 2)
    else:
        centre, half = mean, student_t(n - 1) * statistics.stdev(gains) / math.sqrt(n)
    bound = 1 if scale == 100 and all(abs(gain) <= 1 for gain in gains) else math.inf
    low, high = max(min(centre - half, mean), -bound), min(max(centre + half, mean), bound)
    return Score(scale * mean, scale * low, scale * high)


def student_t(degrees: int) -> float:
    """The two-sided 95% quantile: from a table while the series is poor, then by the series."""
    if degrees <= 4:
        return (12.706, 4.303, 3.182, 2.776)[degrees - 1]
    first = (_Z**3 + _Z) / (4 * degrees)
    return _Z + first + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * degrees**2)
