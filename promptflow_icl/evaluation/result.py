"""What a run's records add up to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.display import Shown, table
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import Record, read_run, read_settings
from promptflow_icl.evaluation.pooled import POOLED, Counts
from promptflow_icl.evaluation.scores import Score, summarise
from promptflow_icl.types import Usage

if TYPE_CHECKING:
    from rich.table import Table


@dataclass(frozen=True)
class Evaluation(Shown):
    """Scores run from 0 to 100. An example that failed scores 0, and counts in `n`."""

    scores: Mapping[str, Score]
    n: int
    failed: int
    usage: Usage
    # Wall-clock time, summed over the sittings of a resumed run.
    seconds: float
    first_error: str | None
    # Gives the records as they ended, without holding them all in memory.
    iter_records: Callable[[], Iterable[Record]] = field(repr=False, compare=False)

    @property
    def score(self) -> float:
        """The mean of the first metric."""
        return next(iter(self.scores.values())).mean

    @property
    def records(self) -> list[Record]:
        """One for each example, in the examples' order."""
        return sorted(self.iter_records(), key=lambda record: record["position"])

    def figures(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "n": self.n,
            "failed": self.failed,
            **{name: round(score.mean, 2) for name, score in self.scores.items()},
            "intervals": {n: [round(s.low, 2), round(s.high, 2)] for n, s in self.scores.items()},
            "tokens_per_example": round(self.usage.total_tokens / self.n, 1),
            "seconds_per_example": round(self.seconds / self.n, 3),
        }

    def cells(self) -> dict[str, str]:
        """Its column of a table, by the rows' headings."""
        return {name: str(score) for name, score in self.scores.items()} | {
            "Examples": f"{self.n:,}",
            "Failed": f"{self.failed:,}",
            "Tokens each": f"{self.usage.total_tokens / self.n:,.0f}",
            "Seconds each": f"{self.seconds / self.n:.2f}",
        }

    def __rich__(self) -> Table:
        return table(["", "Mean (95% interval)"], self.cells().items())


def open_evaluation(folder: Path) -> Evaluation:
    """The result of the run in a folder, as far as it got."""
    read_settings(folder)
    try:
        result = summarise_records(lambda: read_run(folder))
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise DataError(f"The records in {folder} are damaged: {error!r:.100}.") from error
    if not result.scores:
        raise DataError(f"The run in {folder} has no records yet.")
    return result


def summarise_records(records: Callable[[], Iterable[Record]]) -> Evaluation:
    values: dict[str, list[float]] = defaultdict(list)
    counts: dict[str, list[Counts]] = defaultdict(list)
    usage, seconds, n, failed, first_error = Usage(), 0.0, 0, 0, None
    for record in records():
        for name, value in record["scores"].items():
            values[name].append(value)
        for name, own in record.get("counts", {}).items():
            counts[name].append(own)
        n, failed = n + 1, failed + ("error" in record)
        usage += Usage(**record["usage"])
        seconds += record["wall_seconds"]
        first_error = first_error or record.get("error")
    scores = {
        name: POOLED[name].score(counts[name]) if name in counts else summarise(own)
        for name, own in values.items()
    }
    return Evaluation(scores, n, failed, usage, seconds, first_error, records)
