"""Rows from a DataFrame of pandas, Polars or Arrow, and the missing values in them."""

import math
from collections.abc import Iterable
from typing import Any


def is_frame(data: object) -> bool:
    return not isinstance(data, list | tuple) and hasattr(_wrapped(data), "iter_rows")


def rows_of(data: Any) -> Iterable[Any]:
    """A dict for each row of a DataFrame, or the values of a Series. Missing values are None."""
    if isinstance(data, list | tuple) or (wrapped := _wrapped(data)) is data:
        return data
    if hasattr(wrapped, "iter_rows"):
        rows = wrapped.iter_rows(named=True)
        return ({str(name): _cell(value) for name, value in row.items()} for row in rows)
    return map(_cell, wrapped.to_list())


def is_missing(value: Any) -> bool:
    """None, NaN, and pandas' NA and NaT."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _cell(value: Any) -> Any:
    value = value.tolist() if type(value).__module__ == "numpy" else value
    return None if is_missing(value) else value


def _wrapped(data: Any) -> Any:
    import narwhals  # Slow to import, and most callers pass a list.

    wrapped = narwhals.from_native(data, pass_through=True, allow_series=True)
    return wrapped.collect() if isinstance(wrapped, narwhals.LazyFrame) else wrapped
