"""What an experiment gives: rows, a finding and a plot."""

from __future__ import annotations

import json
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.checks import refuse_unknown
from promptflow_icl.display import table
from promptflow_icl.errors import DefinitionError, needs_extra
from promptflow_icl.evaluation.folder import claimed
from promptflow_icl.evaluation.result import Printed
from promptflow_icl.files import PathLike, as_data_error, write_text
from promptflow_icl.lab.rows import Row, distinct, grouped

if TYPE_CHECKING:
    from rich.console import Group

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a name is no formula.
}


@dataclass(frozen=True)
class Result(Printed):
    """It prints as a table, with the finding below."""

    title: str
    rows: list[Row]
    finding: str
    # Draws the plot on a matplotlib figure.
    draw: Callable[[Any], None] = field(repr=False)
    # The key whose values head the table's columns, and the keys that name its lines.
    across: str = field(default="k", repr=False)
    down: tuple[str, ...] = field(default=("condition",), repr=False)
    # The columns to print, where all would be too many.
    columns: tuple[Any, ...] = field(default=(), repr=False)

    def figures(self) -> dict[str, Any]:
        """What `--json` prints, and rows.json holds."""
        return {"title": self.title, "finding": self.finding, "rows": self.rows}

    def plot(self, path: PathLike) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure((7, 4), layout="constrained")
            self.draw(figure)
            width = int(10 * figure.get_figwidth())
            figure.suptitle(textwrap.fill(self.title, width), fontweight="bold")
            with as_data_error(path):
                figure.savefig(path, dpi=110)

    def saved(self, out: PathLike | None) -> Result:
        """Write rows.json and plot.png to the folder, if there is one."""
        if out is not None:
            write_text(Path(out, "rows.json"), json.dumps(self.figures(), indent=1) + "\n")
            self.plot(Path(out, "plot.png"))
        return self

    def __rich__(self) -> Group:
        from rich.console import Group
        from rich.text import Text

        down = [
            key for key in self.down if key in ("condition", "task") or distinct(self.rows, key)[1:]
        ]
        columns, lines = self.columns or distinct(self.rows, self.across), []
        for names, rows in grouped(self.rows, *down).items():
            cells = {row[self.across]: _cell(row) for row in rows}
            lines.append([*names, *(cells.get(column, "") for column in columns)])
        headings = [key.replace("vocabulary", "words") for key in down]
        headings += [f"k={column}" if self.across == "k" else column for column in columns]
        return Group(
            Text(self.title, "bold"),
            Text("With 95% intervals.\n", "dim"),
            table(headings, lines),
            Text(f"\n{self.finding}"),
        )


def _cell(row: Row) -> str:
    failed = f", {row['failed']} failed" if row.get("failed") else ""
    low, high = row["interval"]
    return f"{row['score']:.0f} ({low:.0f}–{high:.0f}){failed}"


def chosen(given: Iterable[str] | str | None, known: Iterable[str], what: str) -> list[str]:
    """The names given, in the order of those known. With none given, all."""
    known, given = list(known), [given] if isinstance(given, str) else list(given or ())
    try:
        refuse_unknown(given, known, what)
    except DefinitionError as error:
        raise DefinitionError(f"The experiment has an {error}") from None
    return [name for name in known if name in given or not given]


@contextmanager
def workspace(out: PathLike | None, experiment: str, **settings: Any) -> Iterator[Path | None]:
    """Hold the experiment's folder. It is refused if it has other files, or other settings."""
    with needs_extra("The lab"):
        import matplotlib  # noqa: F401 (missed now, not after the run)
    if out is None:
        yield None
        return
    with claimed(Path(out), "promptflow_icl experiment", {"experiment": experiment, **settings}):
        yield Path(out)
