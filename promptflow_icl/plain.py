"""Any value as JSON data or as a digest, and text in a form that is safe to pass on."""

import hashlib
import json
import re
from typing import Any

from pydantic_core import to_jsonable_python

SURROGATE = re.compile("[\ud800-\udfff]")


def plain(value: Any, *, round_trip: bool = False) -> Any:
    """Any value as JSON data; its text, where it has no such form."""
    return to_jsonable_python(
        value, fallback=str, inf_nan_mode="strings", bytes_mode="base64", round_trip=round_trip
    )


def digest(value: Any) -> str:
    """A short name for some data, the same in every process."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def encodable(text: str) -> str:
    """`text` without lone surrogates, which no tokenizer takes."""
    return text.encode(errors="replace").decode()


def as_pattern(*texts: str) -> str:
    """A regular expression for any one of the texts, in the syntax that grammar engines share."""
    escaped = (re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text) for text in texts)
    return "|".join(escaped).replace("\n", r"\n")
