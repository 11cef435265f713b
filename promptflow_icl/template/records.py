"""A flat record: a model whose every field is a text, a number, a date or a choice.

A base model is asked for it as labelled lines, and any other model as a JSON object. Either form
is read from any model.
"""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from pydantic import RootModel
from pydantic.fields import FieldInfo

from promptflow_icl.template.annotations import adapter_for, is_model, unwrap
from promptflow_icl.template.fields import Field
from promptflow_icl.template.json_reply import FENCE, find_json
from promptflow_icl.template.scalars import Codec, options_of, scalar_codec
from promptflow_icl.template.schemas import for_decoding
from promptflow_icl.template.values import reply_key

_OBJECT = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)|\A\{\s*+\}\Z""")
_ANY_LABEL = re.compile(r"(?m)^[-*# ]{0,8}+\w[\w ]{0,40}+\*{0,2}:")


def flat_fields(output: Any) -> Mapping[str, FieldInfo]:
    """The fields of a flat record; none for any other type."""
    kind, nullable = unwrap(output)
    if nullable or not is_model(kind) or issubclass(kind, RootModel):
        return {}
    kinds = [unwrap(info.annotation)[0] for info in kind.model_fields.values()]
    is_flat = all(own in (str, int, float, date) or options_of(own) for own in kinds)
    return dict(kind.model_fields) if is_flat else {}


def object_codec(
    fields: Sequence[Field],
    infos: Mapping[str, FieldInfo],
    labels: Mapping[str, str],
    words: Mapping[str, str],
) -> Codec:
    """The record as one JSON object. A template's labels are its keys, and its words the values."""
    keys = {f.name: f.label if f.name in labels else f.name for f in fields}
    by_key = {_loose(reply_key(f.name, infos[f.name])): f for f in fields}
    by_key |= {_loose(f.name): f for f in fields} | {_loose(f.label): f for f in fields}
    properties, hints = {}, []
    for field in fields:
        properties[keys[field.name]], hint = _json_form(field, infos[field.name], words)
        about = "; ".join(filter(None, [field.description, hint]))
        key = json.dumps(keys[field.name], ensure_ascii=False)
        hints.append(f"{key} ({about})" if about else key)
    # A grammar cannot go back for a key that the model passed over, so it asks for all it can.
    required = [keys[n] for n, i in infos.items() if i.is_required() or unwrap(i.annotation)[1]]

    def read(text: str) -> dict[str, Any]:
        data = find_json(text, "{")
        if not isinstance(data, dict):
            raise ValueError("it must be a JSON object")
        known = {by_key[_loose(k)].name: v for k, v in data.items() if _loose(k) in by_key}
        unknown = {key: value for key, value in data.items() if _loose(key) not in by_key}
        if unknown and len(known) < len(fields):
            raise ValueError(f"the key {min(unknown)!r:.80} is none of: {', '.join(properties)}")
        if len(known) + len(unknown) < len(data):
            raise ValueError("it must give each key once")
        return unknown | {f.name: _from_json(f, known[f.name]) for f in fields if f.name in known}

    def write(record: Any) -> str:
        data = {}
        for field in fields:
            value, key = getattr(record, field.name), keys[field.name]
            is_word = isinstance(value, date) or "enum" in properties[key]
            data[key] = field.codec.write(value) if is_word and value is not None else value
        return json.dumps(data, ensure_ascii=False)

    schema = {"type": "object", "properties": properties, "required": required}
    hint = f"a JSON object on one line, with the keys {', '.join(hints)}"
    return Codec(read, write, hint, schema=for_decoding(schema))


def _json_form(
    field: Field, info: FieldInfo, words: Mapping[str, str]
) -> tuple[Mapping[str, Any], str]:
    """A field's schema within the object, and its hint."""
    kind, nullable = unwrap(info.annotation)
    codec = scalar_codec(kind, words)
    assert codec is not None
    schema, hint = adapter_for(info.annotation).json_schema(), codec.hint
    if kind is bool and codec.choices == ("yes", "no"):
        hint = "true or false"
    elif codec.choices:
        schema = {"enum": [*codec.choices, *[None] * nullable]}
    hint = field.span.description if field.span else ", ".join([hint, *field.bounds])
    return schema, f"{hint or 'text'}, or null" if nullable else hint


def _from_json(field: Field, value: Any) -> Any:
    is_spelt = field.codec.choices or (field.codec.pattern and isinstance(value, str))
    if is_spelt and value is not None:
        with contextlib.suppress(ValueError):  # Validation has the last word.
            return field.codec.read(str(value))
    if isinstance(value, str):
        value.encode()  # Refuses half of a surrogate pair, which no file could hold.
    return value


def partial_fields(fields: Sequence[Field], data: dict[str, Any], is_open: bool) -> dict[str, Any]:
    """The fields of an unfinished object. If its last string `is_open`, only a text shows it."""
    by_key = {_loose(key): field for field in fields for key in (field.name, field.label)}
    given = [(by_key[_loose(key)], value) for key, value in data.items() if _loose(key) in by_key]
    whole = given[:-1] if given and is_open and given[-1][0].codec.pattern else given
    return {field.name: _from_json(field, value) for field, value in whole}


def _loose(key: str) -> str:
    return key.casefold().replace("_", " ").strip()


def is_object(fields: Sequence[Field], text: str) -> bool:
    """Whether a reply is meant as an object, valid or not, and not as labelled lines."""
    opened = None if text.startswith('"') else _OBJECT.search(text)
    return bool(opened) and not any(field.opening.search(text) for field in fields)


def read_lines(fields: Sequence[Field], text: str, *, wanted_json: bool) -> dict[str, Any]:
    values = {}
    for field, own in split_lines(fields, text, wanted_json=wanted_json):
        try:
            values[field.name] = field.codec.read(_unquoted(own))
        except ValueError as error:
            raise ValueError(f"{field.label}: {error}") from error
    return values


def split_lines(
    fields: Sequence[Field], text: str, *, wanted_json: bool
) -> list[tuple[Field, str]]:
    """The text of each field that the reply gives, in the reply's order."""
    marks = _labels(fields, text)
    fences = list(FENCE.finditer(text))
    if fences and marks and fences[0].start() < marks[0][1].start() < fences[-1].start():
        text = text[fences[0].end() : fences[-1].start()]
        marks = _labels(fields, text)
    ends = [mark.start() for _, mark in marks] + [len(text)]
    texts = [
        (field, text[mark.end() : end].strip().removesuffix("**" if mark["bold"] else ""))
        for (field, mark), end in zip(marks, ends[1:], strict=True)
    ]
    labelled = {field.name for field, _ in texts}
    if len(labelled) < len(texts):
        raise ValueError("it must give each field once")
    if fields[0].name not in labelled and (first := text[: ends[0]].strip()):
        # Only a base model's prompt ends on the first label. A chat model may open with a remark.
        if wanted_json and (not labelled or re.search(r"[\n:]|[.!?]$", first)):
            raise ValueError("it must be a JSON object")
        texts.insert(0, (fields[0], first))
    missing = [field for field in fields if all(field is not given for given, _ in texts)]
    for field, own in texts:
        if not own.startswith('"') and any(other.inline.search(own) for other in missing):
            raise ValueError("each field must start a line of its own")
        # After a chat model's last field, more lines may be its text or a word of farewell.
        is_open = field is texts[-1][0] or _ANY_LABEL.search(own.partition("\n")[2])
        if wanted_json and "\n" in own and is_open:
            raise ValueError("it must be a JSON object, with no other text")
    return [(field, own) for field, own in texts if own]


def _labels(fields: Sequence[Field], text: str) -> list[tuple[Field, re.Match[str]]]:
    found = [(field, mark) for field in fields for mark in field.opening.finditer(text)]
    return sorted(found, key=lambda pair: pair[1].start())


def _unquoted(text: str) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(text)).encode().decode() if text.startswith('"') else text
    return text
