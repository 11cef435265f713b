"""The typed value that an unfinished reply has given so far."""

import contextlib
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import RootModel
from pydantic_core import from_json

from promptflow_icl.template.annotations import field_types, is_model, is_union, item_type, unwrap
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.structures import convert
from promptflow_icl.template.values import reply_key


def partial_json(text: str) -> tuple[Any, bool]:
    """The data so far, and whether it ends in an unfinished string. None if there is none yet."""
    start = min((at for at in map(text.find, "{[") if at >= 0), default=len(text))
    # Digits at the end may be the start of a longer number.
    text = text[start:].rstrip("0123456789.-+eE")
    try:
        data = from_json(text, allow_partial="trailing-strings")
        return data, data != from_json(text, allow_partial=True)
    except ValueError:
        return None, False


def partial_value(data: Any, annotation: Any, is_open: bool = False) -> Any:
    """The data as the type, without its validators. What has not come yet is None, or left out.

    `is_open` says that the last string in the data may still grow.
    """
    kind = unwrap(annotation)[0]
    if is_union(kind):
        fitting = [own for own in get_args(kind) if _fits(data, unwrap(own)[0])]
        if len(fitting) == 1:
            return partial_value(data, fitting[0], is_open)
    if is_model(kind) and issubclass(kind, RootModel):
        return kind.model_construct(partial_value(data, field_types(kind)["root"], is_open))
    if isinstance(data, dict | list):
        if not _has_shape(data, kind):
            return None
        if isinstance(data, list):
            return _partial_list(data, kind, is_open)
        return _partial_object(data, kind, is_open)
    if kind is Cited and isinstance(data, str):
        return Cited(data)
    if kind in (str, Any) or not is_open:
        with contextlib.suppress(ValueError):
            return convert(data, kind)
    return None


def _partial_list(data: list[Any], kind: Any, is_open: bool) -> Any:
    origin = get_origin(kind) or kind
    by_position = get_args(kind) if origin is tuple and not item_type(kind) else ()
    kinds = [*by_position, *[item_type(kind) or Any] * len(data)]
    items = [
        partial_value(each, own, is_open and number == len(data))
        for number, (each, own) in enumerate(zip(data, kinds, strict=False), 1)
    ]
    if origin in (set, frozenset):  # An unfinished item would be one more member.
        whole = items[: len(items) - is_open]
        return origin(each for each in whole if each is not None and isinstance(each, Hashable))
    items = items[:-1] if items and items[-1] is None and data[-1] is not None else items
    return tuple(items) if origin is tuple else items


def _partial_object(data: dict[str, Any], kind: Any, is_open: bool) -> Any:
    types, last = field_types(kind), next(reversed(data), None)
    names = {reply_key(n, info): n for n, info in getattr(kind, "__pydantic_fields__", {}).items()}
    key_type, value_type = get_args(kind) if len(get_args(kind)) == 2 else (str, Any)
    values = {}
    for key, part in data.items():
        name = names.get(key, key) if types else partial_value(key, key_type)
        if name in types or not types:
            values[name] = partial_value(part, types.get(name, value_type), is_open and key == last)
    return partial_record(kind, values)


def partial_record(kind: Any, values: Mapping[str, Any]) -> Any:
    """A model or a dataclass with None for each field that is missing; else a dict."""
    if not (is_model(kind) or dataclasses.is_dataclass(kind)):
        return dict(values)
    record = kind.model_construct(set(values)) if is_model(kind) else object.__new__(kind)
    for name in field_types(kind):
        object.__setattr__(record, name, values.get(name))
    return record


def _has_shape(data: Any, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if isinstance(data, list):
        return origin in (Any, list, tuple, set, frozenset, Sequence)
    return isinstance(data, dict) and (origin in (Any, dict, Mapping) or bool(field_types(kind)))


def _fits(data: Any, kind: Any) -> bool:
    """Whether unfinished data can still become this member of a union."""
    if not (isinstance(data, dict) and (types := field_types(kind))):
        return _has_shape(data, kind)
    tags = {n: get_args(own) for n, own in types.items() if get_origin(own) is Literal}
    return data.keys() <= types.keys() and all(data[n] in tags[n] for n in data.keys() & tags)
