"""The text form of lists and nested models, and the choice of a codec for any output type."""

import ast
import contextlib
import functools
import json
import math
import re
import types
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from promptflow_icl.plain import plain
from promptflow_icl.template.scalars import Codec, optional, scalar_codec

_BULLET = re.compile(r"[ \t]*(?:[-*•]|\d{1,4}[.)])[ \t]+(?=\S)")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_QUOTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED})[\s,]*+)++\]")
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


def _json_spans(text: str, opener: str) -> Iterator[str]:
    """The outermost JSON values that start with `opener`. No part of a broken one is a value."""
    decoder, position = json.JSONDecoder(strict=False), 0
    brackets = re.compile(r"[\[\]]" if opener == "[" else r"[{}]")
    for _ in range(_MAX_JSON_STARTS):
        if (start := text.find(opener, position)) < 0:
            return
        try:
            value, position = decoder.raw_decode(text, start)
            yield json.dumps(value)
        except (ValueError, RecursionError):
            depth, position = 0, len(text)
            for bracket in brackets.finditer(text, start):
                if not (depth := depth + (1 if bracket[0] == opener else -1)):
                    position = bracket.end()
                    break


def read_json(text: str, adapter: TypeAdapter[Any], opener: str) -> Any:
    """The first JSON value in the text that the adapter accepts."""
    faults = []
    for span in _json_spans(text, opener):
        try:
            return _finite(adapter.validate_json(span, by_name=True))
        except ValueError as error:
            faults.append(error)
    raise faults[0] if faults else ValueError(f"it must be valid JSON that starts with {opener}")


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("each number must be finite")
    parts = vars(value) if isinstance(value, BaseModel) else value
    if isinstance(parts, dict | list | tuple | set):
        for part in parts.values() if isinstance(parts, dict) else parts:
            _finite(part)
    return value


def quoted_list(text: str) -> list[str] | None:
    """The strings of a list as JSON, Python or NumPy writes it; None for any other text."""
    if _QUOTED_LIST.fullmatch(text := text.strip()):
        with contextlib.suppress(ValueError):
            return list(json.loads(text))
        with contextlib.suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    return None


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
        if item and (quoted := quoted_list(text)):
            text = json.dumps(quoted)
        if item and not text.startswith("[") and (bullets := _bullets(text)):
            return [item.read(bullet) for bullet in bullets]
        if item and not re.search(r"(?m)(?:^|:)[ \t`]{0,20}\[", text):
            # Brackets in the middle of a sentence are a citation, not the list.
            raise ValueError("it must be a JSON array")
        if item and item.choices:
            return [item.read(str(each)) for each in read_json(text, _adapter(list), opener)]
        return read_json(text, adapter, opener)

    def write(value: Any) -> str:
        if item and item.choices:
            return json.dumps(list(map(item.write, value)), ensure_ascii=False)
        return adapter.dump_json(value, by_alias=True, round_trip=True).decode()

    if item:
        hint = "a JSON array" + (f", each item {item.hint}" if item.hint else " of strings")
    else:
        hint = "JSON with this schema: " + json.dumps(_untitled(adapter.json_schema()))
    # Choices go by their words, which are not their JSON values: an Enum's may be numbers.
    words = item and item.choices and {"type": "array", "items": {"enum": list(item.choices)}}
    return Codec(read, write, hint, schema=words or None)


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
        schema = codec.schema and (
            {"anyOf": [codec.schema, {"type": "null"}]} if nullable else codec.schema
        )
        codec = replace(codec, schema=schema or TypeAdapter(annotation).json_schema())
    return optional(codec) if nullable else codec


def convert(value: Any, annotation: Any) -> Any:
    """A value from a file, as the type. Files hold much as text: "Positive", "1,234", JSON."""
    kind = unwrap(annotation)[0]
    if kind is Any:
        return value
    if kind is str and type(value) in (int, float):
        value = str(value)
    try:
        adapter = _adapter(annotation)
    except PydanticUserError:  # A program may take any type, and checks it itself.
        return value
    try:
        return adapter.validate_python(value, by_name=True, strict=False)
    except ValidationError:
        if not isinstance(value, str | int):
            raise
        try:
            read = codec_for(annotation, {}).read
        except TypeError:
            return adapter.validate_json(str(value))
        return adapter.validate_python(read(str(value)))


def restored(data: Any, annotation: Any) -> Any:
    """Saved data, with its models as they were. Run a second time, a validator may change one."""
    kind = unwrap(annotation)[0]
    if get_origin(kind) is list and get_args(kind) and isinstance(data, list):
        return [restored(item, get_args(kind)[0]) for item in data]
    if get_origin(kind) is dict and get_args(kind) and isinstance(data, dict):
        return {key: restored(item, get_args(kind)[1]) for key, item in data.items()}
    if not (is_model(kind) and isinstance(data, dict)):
        return data
    try:
        if plain(value := convert(data, kind), round_trip=True) == data:
            return value
    except ValidationError as error:
        # A field with exclude=True is saved only where a prompt shows it.
        if any(fault["type"] != "missing" for fault in error.errors()):
            raise
    fields = {
        key: (name, info.annotation)
        for name, info in kind.model_fields.items()
        if (key := info.serialization_alias or name) in data or not info.exclude
    }
    if data.keys() != fields.keys():
        return data
    return kind.model_construct(
        **{name: convert(restored(data[key], k), k) for key, (name, k) in fields.items()}
    )


@functools.lru_cache(256)
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
