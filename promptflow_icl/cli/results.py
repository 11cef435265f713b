"""How the commands that score programs print their results, and how they end."""

import sys
from collections.abc import Mapping

from promptflow_icl.cli.output import err, out
from promptflow_icl.display import table
from promptflow_icl.evaluation.result import Evaluation

# A heading, or a score with its interval, and the space before it.
_COLUMN_WIDTH = 20


def print_columns(columns: Mapping[str, Mapping[str, str]]) -> None:
    """Columns that a narrow terminal has no room for go into further tables."""
    titles, fit = list(columns), max(1, out.width // _COLUMN_WIDTH - 1)
    for start in range(0, len(titles), fit):
        shown = titles[start : start + fit]
        rows = ([row, *(columns[title][row] for title in shown)] for row in columns[shown[0]])
        out.print(*[""] * bool(start), table(["Mean (95% interval)", *shown], rows))


def conclude(results: Mapping[str, Evaluation]) -> None:
    """Explain any failures, and exit with 1 if a run had nothing else."""
    for title, result in results.items():
        if result.failed:
            err.print(
                f"{title}: {result.failed:,} of {result.n:,} failed and score 0; a rerun with the "
                f"same --out tries just those. The first: {result.first_error}",
                style="yellow",
            )
    if any(result.failed == result.n for result in results.values()):
        sys.exit(1)
