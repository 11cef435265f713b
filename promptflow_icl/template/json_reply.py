"""Finds the one JSON value in a reply."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

FENCE = re.compile(r"(?m)^[ \t]*+```.*$")
_MOST_STARTS = 20
# What opens data and not prose, even if it is broken further on: `{"a`, `{a:`, `[1`, `[{`.
_LOOKS_LIKE_DATA = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)|\[\s*+[-"'\d\[{]""")


class NoJson(ValueError):
    """The reply holds nothing like JSON, as against JSON that is broken."""


def find_json(text: str, openers: str, *, exact_decimals: bool = False) -> Any:
    """The whole reply if it is JSON, or else its only value that starts with one of `openers`.

    A fenced value outranks those in the prose around it. Whether a value is valid plays no part
    in the choice: else a valid example would be taken in place of an invalid answer.
    """
    decoder = json.JSONDecoder(
        strict=False,
        object_pairs_hook=_object,
        parse_constant=_finite,
        parse_float=_exact if exact_decimals else _finite,
    )
    fenced = FENCE.split(text)[1::2]
    for places in (fenced, [text]) if text[:1] not in '{["' else ([text], fenced):
        if found := [value for place in places for value in _values(place, openers, decoder)]:
            if any(value != found[0] for value in found):
                raise ValueError("it must hold one JSON value, and it holds several")
            return found[0]
    raise NoJson("it must be valid JSON" + (f" that starts with {openers[0]}" if openers else ""))


def _values(text: str, openers: str, decoder: json.JSONDecoder) -> Iterator[Any]:
    with contextlib.suppress(json.JSONDecodeError):
        yield _decoded(decoder.decode, text)
        return
    position = 0
    for _ in range(_MOST_STARTS):
        if not (opened := re.compile(r"[\[{]").search(text, position)):
            return
        try:
            value, position = _decoded(decoder.raw_decode, text, opened.start())
        except json.JSONDecodeError as error:
            if _LOOKS_LIKE_DATA.match(text, opened.start()):
                raise ValueError(f"it must be valid JSON: {error.msg}") from None
            position = opened.end()
        else:
            if opened[0] in openers:
                yield value
    raise ValueError("it must be one JSON value, with no other text")


def _decoded(decode: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return decode(*arguments)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    for key, value in pairs if len(data) < len(pairs) else ():
        if data[key] != value:
            raise ValueError(f"the key {key!r:.80} has two values")
    return data


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError("each number must be finite")
    return number


def _exact(digits: str) -> float | str:
    """As text if a float would round it. Pydantic reads either as a Decimal."""
    return number if Decimal(repr(number := _finite(digits))) == Decimal(digits) else digits
