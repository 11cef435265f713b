"""Keeps the values of SecretStr and its kin out of what a run stores."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

_MASK = "**********"


def secrets_in(values: Iterable[Any]) -> list[str]:
    """Each secret among the values, as a prompt or an error may spell it, longest first."""
    found, seen, waiting = set[str](), set[int](), list(values)
    while waiting:
        if isinstance(value := waiting.pop(), str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, SecretStr | SecretBytes | Secret):
            secret = value.get_secret_value()
            text = secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
            quoted = repr(text), json.dumps(text), json.dumps(text, ensure_ascii=False)
            found |= {text, text.strip(), *(spelling[1:-1] for spelling in quoted)}
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            waiting += getattr(value, "__dict__", {}).values()
    return sorted(filter(None, found), key=len, reverse=True)


def redacted(data: Any, secrets: list[str]) -> Any:
    """JSON data, with a mask wherever a text holds one of the secrets."""
    if not secrets:
        return data
    if isinstance(data, dict):
        return {key: redacted(value, secrets) for key, value in data.items()}
    if isinstance(data, list):
        return [redacted(item, secrets) for item in data]
    if isinstance(data, str):
        for secret in secrets:
            data = data.replace(secret, _MASK)
    return data
