"""Values as the JSON data that a prompt shows, and the secrets that they hold."""

import copy
import dataclasses
import json
import re
from collections.abc import Collection, Iterator, Mapping, Set
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from promptflow_icl.template.cited import Cited
from promptflow_icl.types import Message, Passage

SECRETS = (SecretStr, SecretBytes, Secret)
_MASK = "**********"
# A shorter piece of a secret, such as a brace, gives nothing away, and is all over a prompt.
_LEAST_SECRET_PIECE = 4


def for_prompt(value: Any, data: Any, *, reveal: bool = False, as_reply: bool = False) -> Any:
    """Mends `data`, which is pydantic's JSON form of `value`.

    Sets are sorted, so that a prompt is the same in every process. `reveal` shows secrets.
    `as_reply` uses the keys that validation reads, as a schema does.
    """

    def mended(value: Any, data: Any) -> Any:
        if isinstance(value, SECRETS):
            return to_jsonable_python(value.get_secret_value(), fallback=str) if reveal else data
        if isinstance(value, Cited):
            return value.text
        if isinstance(value, RootModel):
            return mended(value.root, data)
        if isinstance(data, list) and isinstance(value, Collection) and len(value) == len(data):
            items = list(map(mended, value, data))
            return sorted(items, key=_order) if isinstance(value, Set) else items
        if isinstance(data, dict) and isinstance(value, Mapping) and len(value) == len(data):
            return dict(zip(data, map(mended, value.values(), data.values()), strict=True))
        if not isinstance(data, dict):
            return data
        fields = getattr(type(value), "__pydantic_fields__", {})
        names = {info.serialization_alias or name: name for name, info in fields.items()}
        record = {}
        for key, part in data.items():
            name = str(names.get(key, key))
            key = reply_key(name, fields[name]) if as_reply and name in fields else key
            record[key] = mended(getattr(value, name, None), part)
        return record

    return mended(value, data)


def reply_key(name: str, info: Any) -> str:
    """The key of a field in its model's JSON Schema."""
    alias = info.validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((alias for alias in aliases if isinstance(alias, str)), name)


def _order(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, int | float) else (True, json.dumps(item))


def parts_of(value: Any) -> Iterator[Any]:
    """The value and every value inside it."""
    yield value
    if isinstance(value, str | Passage | Message):  # The usual inputs, which hold only text.
        return
    inner: Collection[Any] = ()
    if isinstance(value, list | tuple | Set):
        inner = value
    elif isinstance(value, Mapping):
        inner = value.values()
    elif isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        inner = [getattr(value, name) for name in _field_names(value)]
    for part in inner:
        yield from parts_of(part)


class Masker:
    """Hides the secrets among some inputs, wherever a text repeats them."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        spellings = set()
        parts = [part for value in inputs.values() for part in parts_of(value)]
        for secret in (part.get_secret_value() for part in parts if isinstance(part, SECRETS)):
            text = secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
            lines = [line.strip() for line in text.splitlines()]
            spellings |= {line for line in lines if len(line) >= _LEAST_SECRET_PIECE}
            spellings |= {text, repr(text)[1:-1]}
            spellings |= {json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False)}
        self._spellings = sorted(filter(None, spellings), key=len, reverse=True)
        self._pattern = "|".join(map(re.escape, self._spellings))
        self.has_secrets = bool(self._pattern)

    def __call__(self, value: Any) -> Any:
        """A copy of a text, or of a value that holds texts, with the secrets hidden."""
        if not self._pattern:
            return value
        if type(value) is str:
            return self._without_cut_secret(re.sub(self._pattern, _MASK, value))
        if type(value) in (list, tuple, set, frozenset):
            return type(value)(map(self, value))
        if isinstance(value, dict):
            return {self(key): self(part) for key, part in value.items()}
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
            value = copy.copy(value)
            for name in _field_names(value):
                if not (isinstance(value, Message) and name == "role"):
                    object.__setattr__(value, name, self(getattr(value, name)))
        return value

    def _without_cut_secret(self, text: str) -> str:
        """A reply that ran out of tokens may end in the start of a secret."""
        for secret in self._spellings:
            opening = secret[:_LEAST_SECRET_PIECE]
            start = text.find(opening, max(0, len(text) - len(secret)))
            while start >= 0:
                if secret.startswith(text[start:]):
                    return text[:start] + _MASK
                start = text.find(opening, start + 1)
        return text


def _field_names(record: Any) -> list[str]:
    if isinstance(record, BaseModel):
        return list(vars(record))
    return [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
