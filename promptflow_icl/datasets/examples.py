"""Makes examples of a labelled file's rows: which columns are inputs, and which the output."""

import functools
import os
import random
from collections.abc import Iterable, Mapping
from typing import Any, get_origin

from promptflow_icl.answer import Answer
from promptflow_icl.checks import check_count
from promptflow_icl.core.frames import is_frame
from promptflow_icl.core.mapping import Frame
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.datasets.columns import Row, is_blank, mapped, typed_cell, unpaired
from promptflow_icl.datasets.rows import (
    FRAME,
    ROLES,
    WEAK_OUTPUT,
    Rows,
    frame_rows,
    listed_cell,
    read_lists,
    read_rows,
    respell,
)
from promptflow_icl.errors import DataError
from promptflow_icl.files import PathLike
from promptflow_icl.tabular.records import column_key
from promptflow_icl.template.annotations import is_model, unwrap
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.signature import Signature
from promptflow_icl.template.structures import convert
from promptflow_icl.types import Example

_ALIASES = ("answer_aliases", "aliases")


def load_examples(
    path: PathLike | Frame,
    step: Step[..., Any] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> list[Example]:
    """The examples in a CSV, TSV, xlsx, JSON, JSON Lines or Parquet file, or a DataFrame.

    With `step`, the columns named like its parameters become inputs, of its types, and the others
    metadata. `columns` maps a parameter, or "output", to a column of another name. `limit` takes a
    seeded random sample, as a file may be sorted by label. A file with no output column serves
    wherever no expected output is read.
    """
    if isinstance(path, str | os.PathLike):
        rows = read_rows(path)
    else:
        rows, path = frame_rows(path), FRAME
    step = step and step_of(step)
    if step and "output" not in (columns or {}):
        _gather_fields(path, rows, step, set(map(column_key, (columns or {}).values())))
    present = list(dict.fromkeys(column for _, row in rows for column in row))
    inputs, roles = _layout(
        path, present, step, {n: column_key(c) for n, c in (columns or {}).items()}
    )
    kind = step.declared.output if step else Any
    # An assistant is expected to give a text, or to decline where the cell is blank.
    kind = str | None if kind is Answer else str if kind is Cited else kind
    for column in (roles.get("output", ""), *_ALIASES):
        read_lists(rows, column)
    types = {column_key(n): own for n, own in step.declared.types.items()} if step else {}
    typed = {column: types.get(name) for name, column in inputs.items()}
    for column, own in (typed | {roles.get("output", ""): kind}).items():
        respell(path, rows, column, own)
    signature = step.declared if step else None
    names, used, examples = tuple(inputs), {*inputs.values(), *roles.values()}, []
    for number, (place, row) in enumerate(rows, 1):
        id_, rationale = (row.get(roles.get(role, "")) for role in ("id", "rationale"))
        example = Row(
            {name: _trimmed(row[c]) for name, c in inputs.items() if not is_blank(row.get(c))},
            _output(place, row, roles["output"], kind, signature) if "output" in roles else None,
            None if is_blank(rationale) else str(rationale),
            str(number if is_blank(id_) else id_),
            {column: value for column, value in row.items() if column not in used},
            unmapped=names or ("",),
            unlabelled="" if "output" in roles else str(path),
        )
        examples.append(mapped(example, step.declared, step.parameters, place) if step else example)
    return sampled(examples, limit, seed)


def as_examples(
    data: Iterable[Example] | Frame | PathLike, step: Step[..., Any] | None = None
) -> list[Example]:
    """The examples as a list, whether they are given as such, as a DataFrame or as a file."""
    given: Any = data
    is_table = is_frame(given) or isinstance(given, str | os.PathLike)
    return load_examples(given, step) if is_table else list(given)


def sampled(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
    """A larger limit extends a smaller one, so a run can be resumed with more."""
    if limit is None:
        return examples
    check_count("limit", limit)
    chosen = random.Random(seed).sample(range(len(examples)), len(examples))[:limit]
    return [examples[number] for number in sorted(chosen)]


def _layout(
    path: PathLike, present: list[str], step: Step[..., Any] | None, given: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The columns that may be inputs, by the names that they go by; and the others, by role."""
    parameters = list(step.parameters) if step else []
    for name, column in given.items():
        if column not in present:
            raise DataError(f"{path} has no column '{column}', only {', '.join(present):.300}.")
        if step and name not in (*parameters, *ROLES):
            raise DataError(f"{step!r} has no parameter '{name}' to map a column to.")
    roles = {name: c for name, c in given.items() if name in ROLES and name not in parameters}
    named = {column_key(name): column for name, column in given.items() if name not in roles}
    inputs = {c: c for c in present if c not in (*given.values(), *_ALIASES)} | named
    claimed = {*named, *map(column_key, parameters)}
    for role, names in ROLES.items():
        if role not in roles and (free := [n for n in names if n in inputs and n not in claimed]):
            roles[role] = inputs.pop(free[0])
    weak = [name for name in WEAK_OUTPUT if name in inputs and name not in claimed]
    if step:
        missing, spare = unpaired(step.declared, parameters, inputs)
        # A column is the output only if it is the one that the parameters leave over.
        weak = (weak if missing else spare) if len(spare) == len(missing) + 1 else []
    if "output" not in roles and weak:
        roles["output"] = inputs.pop(weak[0])
    return inputs, roles


def _gather_fields(path: PathLike, rows: Rows, step: Step[..., Any], taken: set[str]) -> None:
    """Make an output of the columns that are named like the fields of a pydantic result."""
    if not is_model(model := unwrap(step.declared.output)[0]):
        return
    present = {column for _, row in rows for column in row} - taken
    present -= set(map(column_key, step.parameters))
    fields = {n: info for n, info in model.model_fields.items() if column_key(n) in present}
    needed = {name for name, info in model.model_fields.items() if info.is_required()}
    others = (cell for column, cell in rows[0][1].items() if column in present - {"metadata"})
    if "output" in present or any(str(cell).startswith("{") for cell in others):
        return  # A column holds the whole result.
    for name, info in fields.items() if needed <= fields.keys() else ():
        column, read = column_key(name), functools.partial(convert, annotation=info.annotation)
        respell(path, rows, column, info.annotation)
        for place, row in rows:
            cell, output = row.pop(column, None), row.setdefault("output", {})
            if name in needed or not is_blank(cell):
                output[name] = typed_cell(place, column, cell, info.annotation, read, step.declared)


def _output(
    place: str, row: dict[str, Any], column: str, kind: Any, signature: Signature | None
) -> Any:
    output = _answers(listed_cell(row.get(column)))
    if aliases := next((listed_cell(row[name]) for name in _ALIASES if row.get(name)), None):
        output = [output, *aliases] if isinstance(aliases, list) else [output, aliases]
    if kind in (int, float) and isinstance(output, str):
        output = output.rpartition("####")[2]  # GSM8K writes its working first.
    read = functools.partial(convert, annotation=kind)
    if isinstance(output, list) and output and get_origin(unwrap(kind)[0]) is not list:
        return [typed_cell(place, column, alias, kind, read, signature) for alias in output]
    return typed_cell(place, column, output, kind, read, signature)


def _answers(value: Any) -> Any:
    """SQuAD's answers are objects with a text, or on the hub one object with a list of them."""
    if isinstance(value, list) and all(isinstance(v, dict) and "answer_start" in v for v in value):
        texts = [answer.get("text") for answer in value]
    elif isinstance(value, dict) and {"text", "answer_start"} <= value.keys():
        texts = value["text"]
    else:
        return value
    return list(dict.fromkeys(map(str, filter(None, texts)))) if isinstance(texts, list) else texts


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value
