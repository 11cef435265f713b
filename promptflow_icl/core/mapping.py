"""`Step.map`: one call for each row, side by side, where a bad row loses no other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import date, datetime, time
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from promptflow_icl.core.body import Predictor
from promptflow_icl.core.frames import is_frame, is_missing, rows_of
from promptflow_icl.core.scope import current
from promptflow_icl.core.threads import as_finished, default_concurrency
from promptflow_icl.errors import FATAL, Cancelled, DataError
from promptflow_icl.progress import progress
from promptflow_icl.tabular.records import column_key
from promptflow_icl.template.structures import unwrap
from promptflow_icl.types import Example

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...


Rows: TypeAlias = Iterable[Any] | Frame


def map_rows(
    step: Step[..., Any], data: Rows, concurrency: int | None, return_exceptions: bool
) -> list[Any]:
    rows = _as_arguments(step, data)
    if concurrency is None:
        concurrency = default_concurrency(
            step.body.lm if isinstance(step.body, Predictor) else None
        )
    results: list[Any] = [Cancelled("The run stopped before this row.")] * len(rows)
    failures: dict[int, Exception] = {}
    outcomes = as_finished(lambda row: _call(step, row), rows, concurrency)
    show = current().trace is None
    with closing(outcomes), progress(step.name, len(rows), show=show) as advance:
        for position, outcome in outcomes:
            try:
                results[position] = outcome.result()
            except Exception as error:
                results[position] = failures[position] = error
                if isinstance(error, FATAL):
                    failures, return_exceptions = {position: error}, False
                    break
            advance(1)
    if failures and not return_exceptions:
        first = failures[min(failures)]
        vars(first)["results"] = results
        first.add_note(f"In row {min(failures)} of map(); the others are in `error.results`.")
        raise first
    return results


def _as_arguments(step: Step[..., Any], data: Rows) -> list[Mapping[str, Any]]:
    """A dict for each row. All are checked before the first one costs anything."""
    if isinstance(data, str | bytes | Mapping):
        raise TypeError(
            f"map takes a list of rows or a DataFrame, not one {type(data).__name__}. "
            "Read a file with pandas or icl.load_examples first."
        )
    names = list(step.parameters)
    required = [name for name in names if name not in step.declared.defaults] or names[:1]
    rows, types = list(rows_of(data)), step.declared.types
    if Example not in types.values():  # An example's output must not reach the model.
        rows = [row.inputs if isinstance(row, Example) else row for row in rows]
    if is_frame(data):
        columns = _columns(names, list(rows[0]) if rows else [])
        rows = [{n: _as_declared(row[c], types[n]) for n, c in columns.items()} for row in rows]
    elif len(required) == 1:
        takes_text = unwrap(types[required[0]])[0] in (str, Any)
        rows = [
            row
            if isinstance(row, Mapping) and (takes_text or row.keys() <= set(names))
            else {required[0]: row}
            for row in rows
        ]
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(
                f"'{step.name}' has {len(required)} parameters, so map takes a dict for each row, "
                f"and row {number} is a {type(row).__name__}."
            )
        try:
            step.arguments((), row)
        except TypeError as error:
            raise TypeError(f"{error}, in row {number}") from None
    return rows


def _columns(parameters: list[str], columns: list[str]) -> dict[str, str]:
    """Each parameter's column: that of its name, or the one that differs in case or spacing."""
    found = {}
    for name in parameters:
        alike = [column for column in columns if column_key(column) == column_key(name)]
        if name in columns or len(alike) == 1:
            found[name] = name if name in columns else alike[0]
    return found


def _as_declared(cell: Any, annotation: Any) -> Any:
    """pandas holds whole numbers with a gap as floats, and dates as their midnights."""
    kind = unwrap(annotation)[0]
    if kind is int and isinstance(cell, float) and cell.is_integer():
        return int(cell)
    if kind is date and isinstance(cell, datetime) and cell.time() == time():
        return cell.date()
    return cell


def _call(step: Step[..., Any], row: Mapping[str, Any]) -> Any:
    """A missing value is None or the default, as its parameter allows, and never "NaN"."""
    row = dict(row)
    for name in [name for name, value in row.items() if is_missing(value)]:
        kind, nullable = unwrap(step.declared.types[name])
        if nullable or kind is Any:
            row[name] = None
        elif name in step.declared.defaults:
            del row[name]
        else:
            raise DataError(f"'{name}' is missing. Fill it in, or allow None in its type.")
    return step._run((), row).value
