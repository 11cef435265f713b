"""Questions about a type annotation."""

import contextlib
import dataclasses
import functools
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter


def unwrap(kind: Any) -> tuple[Any, bool]:
    """The type without its Annotated marks and its `| None`, and whether it had the latter."""
    if get_origin(kind) is Annotated:
        return unwrap(get_args(kind)[0])
    if is_union(kind):
        others = [part for part in get_args(kind) if part is not type(None)]
        if len(others) == 1:
            return unwrap(others[0])[0], True
    return kind, False


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, types.UnionType)


def is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def item_type(kind: Any) -> Any:
    """The type of each item of a list, a set or a tuple of any length; None for other types."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is tuple:
        return arguments[0] if arguments[1:] == (...,) else None
    is_collection = origin in (list, set, frozenset, get_origin(typing.Sequence))
    return arguments[0] if is_collection and arguments else None


def field_types(kind: Any) -> dict[str, Any]:
    """The fields of a model, a dataclass or a TypedDict. Other types have none."""
    if is_model(kind):
        return {name: info.rebuild_annotation() for name, info in kind.model_fields.items()}
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, dict)):
        with contextlib.suppress(NameError):
            return typing.get_type_hints(kind, include_extras=True)
    return {}


def nested(annotation: Any, within: tuple[Any, ...] = ()) -> Iterator[Any]:
    """The annotation, and every type and Annotated mark inside it."""
    if not any(annotation is outer for outer in within):
        yield annotation
        for part in (*get_args(annotation), *field_types(annotation).values()):
            yield from nested(part, (*within, annotation))


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    try:
        # `int | str` equals `str | int`, so the key also has the order as it is written.
        return _cached_adapter(annotation, repr(annotation))
    except TypeError:  # An Annotated mark may be unhashable.
        return TypeAdapter(annotation)


@functools.lru_cache(256)
def _cached_adapter(annotation: Any, _spelling: str) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
