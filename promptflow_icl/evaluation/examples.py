"""Reads labelled examples from tables, records and the SQuAD layout."""

import contextlib
import functools
import json
import math
import random
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_origin

from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import check_count
from promptflow_icl.errors import DataError
from promptflow_icl.files import PathLike, read_records
from promptflow_icl.tables import read_sheet, read_table
from promptflow_icl.template.structures import convert, explain, unwrap
from promptflow_icl.types import Example

# Column names, most telling first.
_OUTPUT = ("output", "expected", "answer", "answers", "gold", "label", "target")
# These are as often a remark as the output, so they count only when no other column is left.
_WEAK_OUTPUT = ("category", "class")
_OPTIONAL = {"id": ("id", "question_id"), "rationale": ("rationale", "reasoning")}
_ALIASES = ("answer_aliases", "aliases")


def load_examples(
    path: PathLike,
    step: Step[..., Any] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> list[Example]:
    """The examples in a CSV, TSV, xlsx, JSON, JSON Lines or Parquet file.

    With `step`, the columns named like its parameters become inputs, of its types, and the others
    metadata. `columns` maps a parameter, or "output", to a column of another name. `limit` takes a
    seeded random sample, as a file may be sorted by label.
    """
    rows = [(place, _by_key(path, place, row)) for place, row in _rows(path)]
    if not rows:
        raise DataError(f"{path} holds no examples.")
    present = list(dict.fromkeys(key for _, row in rows for key in row))
    layout = _Layout(path, present, step, {name: _key(c) for name, c in (columns or {}).items()})
    examples = [layout.example(place, row, number) for number, (place, row) in enumerate(rows, 1)]
    return sampled(examples, limit, seed)


def sampled(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
    """A larger limit extends a smaller one, so a run can be resumed with more."""
    if limit is None:
        return examples
    check_count("limit", limit)
    chosen = random.Random(seed).sample(range(len(examples)), len(examples))[:limit]
    return [examples[number] for number in sorted(chosen)]


class _Layout:
    """Which column plays which part."""

    def __init__(
        self, path: PathLike, present: list[str], step: Step[..., Any] | None, given: dict[str, str]
    ) -> None:
        self.path, self.step = path, step
        self.found = f"Its columns are: {', '.join(present)}."
        parameters = list(step.parameters) if step else []
        for name, column in given.items():
            if column not in present:
                raise DataError(f"{path} has no column '{column}'. {self.found}")
            if step and name not in (*parameters, "output", *_OPTIONAL):
                raise DataError(f"{step!r} has no parameter '{name}' to map a column to.")
        parts = {name: _key(name) for name in parameters if _key(name) in present}
        parts = {n: c for n, c in parts.items() if c not in given.values()} | given
        for part, names in {"output": _OUTPUT, **_OPTIONAL}.items():
            free = [name for name in names if name in present and name not in parts.values()]
            if free and part not in parts:
                parts[part] = free[0]
        spare = [name for name in present if name not in (*parts.values(), *_ALIASES)]
        if step is None:
            if "output" not in parts and (weak := [n for n in spare if n in _WEAK_OUTPUT]):
                spare.remove(parts.setdefault("output", weak[0]))
            parts |= {name: name for name in spare}
        wanted = (
            [n for n in parameters if n not in parts and n not in step.declared.defaults]
            if step
            else []
        )
        # One column left for the one part left is no guess.
        missing = [*wanted, *(["output"] * ("output" not in parts))]
        named = [name for name in spare if not re.fullmatch(r"column_\d+|unnamed:_\d+|index", name)]
        named.sort(key=lambda name: name in _WEAK_OUTPUT)
        sure = len(named) == 1 or (
            len(named) == 2 and named[1] in _WEAK_OUTPUT and "output" in missing
        )
        if step and sure and len(missing) == len(named):
            parts |= dict(zip(missing, named, strict=True))
        elif missing:
            raise DataError(
                f"{path} has no column for '{missing[0]}'. {self.found} Name it: "
                f"--column {missing[0]}=COLUMN, or columns={{'{missing[0]}': 'COLUMN'}} in Python."
            )
        self.parts = parts
        roles = {"output", *_OPTIONAL} - set(parameters)
        self.inputs = {name: column for name, column in parts.items() if name not in roles}

    def example(self, place: str, row: dict[str, Any], number: int) -> Example:
        declared = self.step and self.step.declared
        # Without a step, any of several columns may turn out to be only a remark.
        optional = declared.defaults if declared else self.inputs if len(self.inputs) > 1 else ()
        inputs = {}
        for name, column in self.inputs.items():
            if not (_is_blank(row.get(column)) and name in optional):
                kind = declared.types[name] if declared else Any
                read = functools.partial(declared.typed, name) if declared else None
                inputs[name] = self._typed(place, column, row.get(column), kind, read)
        column = self.parts["output"]
        kind = declared.output if declared else Any
        output = _answers(_listed(row.get(column)))
        if aliases := next((_listed(row[name]) for name in _ALIASES if row.get(name)), None):
            output = [output, *aliases] if isinstance(aliases, list) else [output, aliases]
        if isinstance(output, list) and output and get_origin(unwrap(kind)[0]) is not list:
            output = [self._typed(place, column, alias, kind) for alias in output]
        else:
            output = self._typed(place, column, output, kind)
        extra = {part: row.get(self.parts.get(part, "")) for part in _OPTIONAL}
        return Example(
            inputs,
            output,
            None if _is_blank(extra["rationale"]) else str(extra["rationale"]),
            str(number if _is_blank(extra["id"]) else extra["id"]),
            {key: value for key, value in row.items() if key not in self.parts.values()},
            unmapped=declared is None,
        )

    def _typed(
        self,
        place: str,
        column: str,
        value: Any,
        kind: Any,
        read: Callable[[Any], Any] | None = None,
    ) -> Any:
        plain, nullable = unwrap(kind)
        if _is_blank(value) or (value == [] and get_origin(plain) is not list):
            if nullable:
                return None
            raise DataError(f"{self.path}, {place}: '{column}' is empty.")
        try:
            value = value.strip() if isinstance(value, str) else value
            return read(value) if read else convert(value, kind)
        except ValueError as error:
            raise DataError(
                f"{self.path}, {place}: '{column}' is {value!r:.60}, but {explain(error)}."
            ) from error


def _rows(path: PathLike) -> Iterator[tuple[str, Any]]:
    suffixes = [suffix.lower() for suffix in Path(path).suffixes if suffix not in (".gz", ".bz2")]
    suffix = suffixes[-1] if suffixes else ""
    if suffix in (".csv", ".tsv", ".txt"):
        yield from read_table(path)
    elif suffix == ".xlsx":
        yield from read_sheet(path)
    elif suffix in (".json", ".jsonl", ".ndjson", ".parquet"):
        for place, record in read_records(path):
            data = record.get("data") if isinstance(record, dict) else None
            # A row may have a field called "data" too, but then it has its output beside it.
            wrapped = isinstance(data, list) and not {*map(_key, record)} & {
                *_OUTPUT,
                *_WEAK_OUTPUT,
            }
            yield from _unwrapped(path, record["data"]) if wrapped else [(place, record)]
    else:
        raise DataError(f"{path} is not a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file.")


def _unwrapped(path: PathLike, data: list[Any]) -> Iterator[tuple[str, Any]]:
    """The records under "data". SQuAD's are articles, whose paragraphs have questions."""
    for number, item in enumerate(data, 1):
        if not (isinstance(item, dict) and "paragraphs" in item):
            yield f"record {number}", item
            continue
        try:
            for paragraph in item["paragraphs"]:
                for asked in paragraph["qas"]:
                    around = {"title": item.get("title", ""), "context": paragraph["context"]}
                    yield f"article {number}, question {asked.get('id', '')}", around | asked
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{path}, article {number} is not in the SQuAD layout.") from error


def _listed(value: Any) -> Any:
    """A table's cell holds a list of aliases as JSON."""
    if isinstance(value, str) and value.lstrip().startswith('["'):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _answers(value: Any) -> Any:
    """SQuAD's answers are objects with a text, or on the hub one object with a list of them."""
    if isinstance(value, dict) and {"text", "answer_start"} <= value.keys():
        return (
            list(dict.fromkeys(value["text"])) if isinstance(value["text"], list) else value["text"]
        )
    if isinstance(value, list) and all(isinstance(v, dict) and "answer_start" in v for v in value):
        return list(dict.fromkeys(answer.get("text") for answer in value))
    return value


def _by_key(path: PathLike, place: str, row: Any) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise DataError(f"{path}, {place}: expected an object with fields, and got {row!r:.40}.")
    keyed = {_key(name): value for name, value in row.items()}
    if len(keyed) < len(row):
        raise DataError(f"{path}, {place}: two of its columns differ only in case or spacing.")
    return keyed


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.casefold()).strip("_")


def _is_blank(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or (isinstance(value, str) and not value.strip())
