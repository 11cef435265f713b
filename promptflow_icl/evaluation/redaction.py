"""Keeps the values of SecretStr and its kin out of what a run stores."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from promptflow_icl.plain import plain
from promptflow_icl.template.values import SECRETS, Masker
from promptflow_icl.types import Reply


def masker_for(values: Iterable[Any]) -> Masker:
    """Hides each secret among the values. A program's own objects may refer to each other."""
    secrets, seen, waiting = list[Any](), set[int](), list(values)
    while waiting:
        if isinstance(value := waiting.pop(), str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, SECRETS):
            secrets.append(value)
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            waiting += getattr(value, "__dict__", {}).values()
    return Masker({"secrets": secrets})


def redacted(data: Any, mask: Masker) -> Any:
    """JSON data with its texts masked. Keys stay, or a short secret would garble a record."""
    if not mask.has_secrets:
        return data
    if isinstance(data, dict):
        return {key: redacted(value, mask) for key, value in data.items()}
    if isinstance(data, list):
        return [redacted(item, mask) for item in data]
    return mask(data)


def without_secrets(replies: Mapping[str, Reply], mask: Masker) -> dict[str, Reply]:
    """The replies that may be stored. One that was cut off may end in the start of a secret."""

    def is_safe(reply: Reply) -> bool:
        is_cut = any(completion.cut for completion in reply.completions)
        return not is_cut and redacted(plain(reply), mask) == plain(reply)

    return {key: r for key, r in replies.items() if not mask.has_secrets or is_safe(r)}
