"""Pairs the columns of a labelled file with a step's parameters."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_origin

from promptflow_icl.checks import explain
from promptflow_icl.core.frames import is_missing
from promptflow_icl.errors import DataError
from promptflow_icl.tabular.records import column_key
from promptflow_icl.template.annotations import nested, unwrap
from promptflow_icl.template.signature import Signature
from promptflow_icl.template.values import SECRETS
from promptflow_icl.types import Example


@dataclass(frozen=True, eq=False)
class Row(Example):
    """An example from a file. It equals an Example with the same fields."""

    # The file's columns, while the inputs still go by those and not by a step's parameters.
    unmapped: tuple[str, ...] = field(default=(), repr=False)
    # The file, if it had no column for the output.
    unlabelled: str = field(default="", repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Example) and _without_columns(self) == _without_columns(other)

    def as_demonstration(self, signature: Signature) -> Example:
        refuse_unlabelled(example := mapped(self, signature, signature.types))
        return _without_columns(example)


def _without_columns(example: Example) -> Example:
    return Example(*(getattr(example, part.name) for part in fields(Example)))


def unmapped_columns(example: Example) -> tuple[str, ...]:
    return example.unmapped if isinstance(example, Row) else ()


def is_blank(value: Any) -> bool:
    return is_missing(value) or (isinstance(value, str) and not value.strip())


def _holds_secrets(signature: Signature) -> bool:
    """If so, no error shows any cell: in a bad row, the secret may be in the wrong column."""
    parts = (get_origin(part) or part for part in nested(signature.output))
    return bool(signature.secret_inputs) or any(
        isinstance(part, type) and issubclass(part, SECRETS) for part in parts
    )


def unpaired(
    signature: Signature, names: Collection[str], columns: Collection[str]
) -> tuple[list[str], list[str]]:
    """The parameters that need a column and have none, and the columns that could be one."""
    spare = [c for c in columns if not re.fullmatch(r"(?:column_\d+|unnamed:_\d+|index)?", c)]
    optional = (*signature.defaults, *signature.passage_inputs)
    missing = [name for name in names if column_key(name) not in columns and name not in optional]
    return missing, [column for column in spare if column not in map(column_key, names)]


def mapped(
    example: Example, signature: Signature, names: Collection[str], place: str = ""
) -> Example:
    """A file's row, with these parameters' columns as typed inputs and the rest as metadata."""
    if not (isinstance(example, Row) and example.unmapped):
        return example
    place, cells, inputs = place or f"Example {example.id}", dict(example.inputs), {}
    columns = {name: column_key(name) for name in names if column_key(name) in example.unmapped}
    missing, spare = unpaired(signature, names, example.unmapped)
    if len(missing) == len(spare) == 1:  # One column left for the one parameter left is no guess.
        columns[missing[0]] = spare[0]
    elif missing:
        raise DataError(f"{place}: {_no_column(missing[0], example.unmapped)}")
    for name, column in columns.items():
        value, kind = cells.pop(column, None), signature.types[name]
        if not (is_blank(value) and name in signature.defaults):
            read = functools.partial(signature.typed, name)
            inputs[name] = typed_cell(place, column, value, kind, read, signature)
    return replace(example, inputs=inputs, metadata={**example.metadata, **cells}, unmapped=())


def typed_cell(
    place: str,
    column: str,
    value: Any,
    kind: Any,
    read: Callable[[Any], Any],
    signature: Signature | None,
) -> Any:
    plain, nullable = unwrap(kind)
    is_nan = plain is float and str(value).strip().lower() == "nan"
    if is_blank(value) or is_nan or (value == [] and get_origin(plain) is not list):
        if nullable:
            return None
        raise DataError(f"{place}: '{column}' is empty.")
    try:
        return read(value.strip() if isinstance(value, str) else value)
    except ValueError as error:
        if signature and _holds_secrets(signature):  # The cause may quote the value too.
            name = getattr(plain, "__name__", "value")
            raise DataError(f"{place}: '{column}' is not a valid {name}.") from None
        raise DataError(f"{place}: '{column}' is {value!r:.60}, but {explain(error)}.") from error


def refuse_unlabelled(example: Example) -> None:
    if isinstance(example, Row) and example.unlabelled:
        columns = [*example.inputs, *example.metadata]
        raise DataError(f"{example.unlabelled}: {_no_column('output', columns)}")


def _no_column(name: str, columns: Iterable[str]) -> str:
    return (
        f"there is no column for '{name}' among {', '.join(columns):.300}. Name it: "
        f"--column {name}=COLUMN, or load_examples(..., columns={{'{name}': 'COLUMN'}})."
    )
