"""The text form of lists and nested models, and the choice of a codec for any output type."""

import json
import re
import types
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from promptflow_icl.template.scalars import Codec, optional, scalar_codec

_BULLET = re.compile(r"[ \t]*(?:[-*•]|\d{1,4}[.)])[ \t]+(?=\S)")
_MAX_JSON_STARTS = 20


def unwrap(kind: Any) -> tuple[Any, bool]:
    """The type without its Annotated marks and its `| None`, and whether it had the latter."""
    if get_origin(kind) is Annotated:
        return unwrap(get_args(kind)[0])
    if get_origin(kind) in (Union, types.UnionType):
        others = [part for part in get_args(kind) if part is not type(None)]
        if len(others) == 1:
            return unwrap(others[0])[0], True
    return kind, False


def is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def explain(error: ValueError) -> str:
    """A validation error in one line, without pydantic's links."""
    if not isinstance(error, ValidationError):
        return str(error)
    faults = ((".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:5])
    return "; ".join(f"{place}: {message}" if place else message for place, message in faults)


def json_spans(text: str, opener: str) -> Iterator[str]:
    """The outermost JSON values in the text that start with `opener`."""
    decoder, position = json.JSONDecoder(strict=False), 0
    for _ in range(_MAX_JSON_STARTS):
        if (start := text.find(opener, position)) < 0:
            return
        try:
            value, position = decoder.raw_decode(text, start)
            yield json.dumps(value)
        except json.JSONDecodeError as error:
            position = max(error.pos, start + 1)
        except RecursionError:
            return


def read_json(text: str, adapter: TypeAdapter[Any], opener: str) -> Any:
    """The first JSON value in the text that the adapter accepts."""
    faults = []
    for span in json_spans(text, opener):
        try:
            return adapter.validate_json(span, by_name=True)
        except ValidationError as error:
            faults.append(error)
    raise faults[0] if faults else ValueError(f"it must be valid JSON that starts with {opener}")


def _bullets(text: str) -> list[str]:
    items: list[list[str]] = []
    for line in text.splitlines():
        if bullet := _BULLET.match(line):
            items.append([line[bullet.end() :].strip()])
        elif items and line[:1].isspace():
            items[-1].append(line.strip())
    return [" ".join(item).strip() for item in items]


def _json_codec(kind: Any, item: Codec | None) -> Codec:
    """A list, or a model. A list of scalars, read by `item`, may come as bullets too."""
    adapter: TypeAdapter[Any] = TypeAdapter(kind)
    opener = "[" if get_origin(kind) is list else "{"

    def read(text: str) -> Any:
        if item and not text.startswith("[") and (bullets := _bullets(text)):
            return [item.read(bullet) for bullet in bullets]
        if item and not re.search(r"(?m)(?:^|:)[ \t`]{0,20}\[", text):
            # Brackets in the middle of a sentence are a citation, not the list.
            raise ValueError("it must be a JSON array")
        return read_json(text, adapter, opener)

    if item:
        hint = "a JSON array" + (f", each item {item.hint}" if item.hint else " of strings")
    else:
        hint = "JSON with this schema: " + json.dumps(_untitled(adapter.json_schema()))
    return Codec(read, lambda value: adapter.dump_json(value, by_alias=True).decode(), hint)


def _untitled(schema: Any) -> Any:
    """Titles repeat the names beside them, and cost tokens."""
    if isinstance(schema, list):
        return [_untitled(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {k: _untitled(v) for k, v in schema.items() if k != "title" or isinstance(v, dict)}


def codec_for(annotation: Any, words: Mapping[str, str]) -> Codec:
    """The codec of an output type. Raises TypeError for a type that no model can write."""
    kind, nullable = unwrap(annotation)
    if (codec := scalar_codec(kind, words)) is None:
        if get_origin(kind) is list and get_args(kind):
            item = codec_for(get_args(kind)[0], {})
            codec = _json_codec(kind, None if item.schema else item)
        elif is_model(kind):
            codec = _json_codec(kind, None)
        else:
            raise TypeError(
                "use str, int, float, bool, Literal, Enum, date, a pydantic model, "
                "or a list or optional of those"
            )
        codec = replace(codec, schema=TypeAdapter(annotation).json_schema())
    return optional(codec) if nullable else codec
