"""The text form of lists and other JSON values, and the choice of a codec for any output type."""

import ast
import contextlib
import functools
import json
import math
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from decimal import Decimal
from typing import Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from promptflow_icl.plain import plain
from promptflow_icl.template.annotations import adapter_for, is_model, item_type, nested, unwrap
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.json_reply import NoJson, find_json
from promptflow_icl.template.scalars import Codec, optional, scalar_codec
from promptflow_icl.template.schemas import branches, for_decoding, for_hint, misplaced_key
from promptflow_icl.template.values import for_prompt, parts_of

__all__ = ["codec_for", "convert", "is_model", "quoted_list", "restored", "unwrap", "validated"]

_BULLET = re.compile(r"[ \t]*(?:[-*•]|\d{1,4}[.)])[ \t]+(?=\S)")
_QUOTED = r"""'(?:[^'\\\n]|\\[\\'"nrtxuU])*+'|"(?:[^"\\\n]|\\[\\'"nrtxuU])*+\""""
_QUOTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED})[\s,]*+)++\]")


class JsonText(str):
    """What a codec read, where it is to be validated as JSON and not as a Python value."""


def validated(adapter: TypeAdapter[Any], read: Any, context: Any = None) -> Any:
    """What a codec read, as the adapter's type. Each validator runs once."""
    if isinstance(read, JsonText):
        value = adapter.validate_json(str(read), by_name=True, context=context)
    else:
        value = adapter.validate_python(read, by_name=True, context=context)
    if isinstance(read, JsonText | dict) and not all(map(_is_finite, parts_of(value))):
        raise ValueError("each number must be finite")
    return value


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def codec_for(annotation: Any, words: Mapping[str, str]) -> Codec:
    """The codec of an output type. Raises TypeError for a type that says nothing of its shape."""
    kind, nullable = unwrap(annotation)
    if kind in (Any, object, None, type(None)):
        raise TypeError("name the type of value that the model is to write")
    codec = Codec(str) if kind is Cited else scalar_codec(kind, words)
    if codec is None:
        item = unwrap(item_type(kind))
        if scalar := scalar_codec(item[0], {}):
            codec = _list_codec(annotation, optional(scalar) if item[1] else scalar)
        else:
            codec = _json_codec(annotation)
    return optional(codec) if nullable else codec


def _json_codec(annotation: Any) -> Codec:
    kind = unwrap(annotation)[0]
    adapter = adapter_for(kind)
    schema, by_name = _schemas(adapter)
    types = [branch.get("type") for branch in branches(schema, schema)]
    openers = "{" * ("object" in types) + "[" * ("array" in types)
    may_be_text = "string" in types or None in types
    has_decimals = any(part is Decimal for part in nested(kind))

    def read(text: str) -> Any:
        try:
            data = find_json(text, openers, exact_decimals=has_decimals)
        except NoJson:
            if not may_be_text:
                raise
            data = text
        key = misplaced_key(data, schema, schema)
        if key is not None and misplaced_key(data, by_name, by_name) is not None:
            raise ValueError(f"the key {key!r:.80} is not in the schema")
        return JsonText(json.dumps(data))

    def write(value: Any) -> str:
        data = adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
        return to_json(for_prompt(value, data, as_reply=True)).decode()

    hint = "JSON with this schema: " + json.dumps(for_hint(schema), ensure_ascii=False)
    if get_origin(kind) is dict and get_args(kind)[:1] == (str,):
        # With no keys of its own in the schema, a model copies the schema's, such as "type".
        values = schema.get("additionalProperties")
        if isinstance(values, dict) and values.keys() == {"type"}:
            hint = f"a JSON object, with {values['type']} values"
    return Codec(read, write, hint, schema=for_decoding(_schemas(adapter_for(annotation))[0]))


@functools.lru_cache(256)  # `convert` needs them for each cell of a file.
def _schemas(adapter: TypeAdapter[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A type's JSON Schema by its fields' aliases, and by their names."""
    return adapter.json_schema(), adapter.json_schema(by_alias=False)


def _list_codec(annotation: Any, item: Codec) -> Codec:
    """A list of one-line values, which may come as bullets too."""
    as_json = _json_codec(annotation)

    def read(text: str) -> Any:
        if quoted := quoted_list(text):
            text = json.dumps(quoted)
        if not text.startswith("[") and (bullets := _bullets(text)):
            return [item.read(bullet) for bullet in bullets]
        if not re.search(r"(?m)(?:^|:)[ \t`]{0,20}\[", text):
            # Brackets in the middle of a sentence are a citation, not the list.
            raise ValueError("it must be a JSON array")
        if not item.choices:
            return as_json.read(text)
        return [item.read(str(each)) for each in find_json(text, "[")]

    def write_words(value: Any) -> str:
        words = list(map(item.write, value))
        return json.dumps(sorted(words) if isinstance(value, Set) else words, ensure_ascii=False)

    hint = "a JSON array" + (f", each item {item.hint}" if item.hint else " of strings")
    if not item.choices:
        return replace(as_json, read=read, hint=hint)
    # Choices go by their words, which are not their JSON values: an Enum's may be numbers.
    schema: dict[str, Any] = {"type": "array", "items": {"enum": list(item.choices)}}
    if unwrap(annotation)[1]:
        schema = {"anyOf": [schema, {"type": "null"}]}
    return Codec(read, write_words, hint, schema=schema)


def quoted_list(text: str) -> list[str] | None:
    """The strings of a list as JSON, Python or NumPy writes it; None for any other text."""
    if (text := text.strip()).startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            items = json.loads(text)
            return items if items and all(isinstance(item, str) for item in items) else None
    if _QUOTED_LIST.fullmatch(text):
        with contextlib.suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    return None


def _bullets(text: str) -> list[str]:
    """The items of the reply's one list. A sentence may come before it and after it."""
    items: list[list[str]] = []
    has_ended, indent = False, None
    for line in text.splitlines():
        if bullet := _BULLET.match(line):
            depth = len(line) - len(line.lstrip())
            if has_ended or indent not in (None, depth):
                raise ValueError("it must be one list, as a JSON array")
            items.append([line[bullet.end() :].strip()])
            indent = depth
        elif items and line[:1].isspace() and not has_ended:
            items[-1].append(line.strip())
        elif items and line.strip():
            has_ended = True
    return [" ".join(item).strip() for item in items]


def convert(value: Any, annotation: Any, context: Any = None, *, split_text: bool = True) -> Any:
    """A value from a file, as the type. Files hold much as text: "Positive", "1,234", JSON.

    A cell such as `billing,bug` is a list. Free text is split only with `split_text`.
    """
    kind = unwrap(annotation)[0]
    if kind is Any:
        return value
    if kind is str and type(value) in (int, float):
        value = str(value)
    try:
        adapter = adapter_for(annotation)
    except PydanticUserError:  # A program may take any type, and checks it itself.
        return value
    try:
        return adapter.validate_python(value, by_name=True, strict=False, context=context)
    except ValidationError:
        if not isinstance(value, str | int):
            raise
        try:
            codec = codec_for(annotation, {})
        except (TypeError, PydanticUserError):
            return adapter.validate_json(str(value), context=context)
    text, item = str(value).strip(), scalar_codec(unwrap(item_type(kind))[0], {})
    try:
        read = codec.read(text)
    except ValueError:
        if not item or text.startswith("[") or not (split_text or item.pattern):
            raise
        read = _cell_items(text, item)
    return validated(adapter, read, context)


def _cell_items(cell: str, item: Codec) -> list[Any]:
    separator = next((mark for mark in "\n;|," if mark in cell), ",")
    with contextlib.suppress(ValueError):
        if item.choices:  # A label may hold a comma itself.
            return [item.read(cell)]
    if separator == "," and not item.choices and item.pattern and re.search(r"\d,\d{3}\b", cell):
        raise ValueError(f"{cell!r:.60} could be one number or several; write a JSON array")
    return [item.read(part.strip()) for part in cell.split(separator) if part.strip()]


def restored(data: Any, annotation: Any, context: Any = None) -> Any:
    """Saved data, with its models as they were. Run a second time, a validator may change one."""
    kind = unwrap(annotation)[0]
    if (item := item_type(kind)) and isinstance(data, list):
        return [restored(each, item, context) for each in data]
    if get_origin(kind) is dict and get_args(kind) and isinstance(data, dict):
        return {key: restored(each, get_args(kind)[1], context) for key, each in data.items()}
    if not (is_model(kind) and isinstance(data, dict)):
        return data
    try:
        if plain(value := convert(data, kind, context), round_trip=True) == data:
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
    values = {
        name: convert(restored(data[key], own, context), own, context)
        for key, (name, own) in fields.items()
    }
    return kind.model_construct(**values)
