"""Copies of values for a trace, which must not change when the caller's objects do."""

import copy
import dataclasses
from collections import deque
from typing import Any

from pydantic import BaseModel

from promptflow_icl.template.values import SECRETS
from promptflow_icl.types import Message, Passage

_UNCHANGING = frozenset({str, int, float, bool, bytes, type(None), Passage, Message})


def snapshot(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Data is copied deeply. Other objects, such as a connection or an index, are not.

    `copies` collects each copy, and each secret, by the id of its original.
    """
    if type(value) in _UNCHANGING:
        return value
    copies = {} if copies is None else copies
    if isinstance(value, SECRETS):
        copies[id(value)] = value
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is tuple:
        return tuple(snapshot(item, copies) for item in value)
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))
    if not (is_record or isinstance(value, dict | list | set | deque | bytearray)):
        return value
    made = copies[id(value)] = copy.copy(value)
    if isinstance(made, dict | list | deque):
        for key, item in list(made.items() if isinstance(made, dict) else enumerate(made)):
            made[key] = snapshot(item, copies)
    elif is_record:
        names = vars(made) if isinstance(made, BaseModel) else made.__dataclass_fields__
        for name in [name for name in names if hasattr(made, name)]:
            object.__setattr__(made, name, snapshot(getattr(made, name), copies))
    return made
