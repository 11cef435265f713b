"""The keys, beside its terms, under which a passage is listed: for filters, titles and links."""

import json
from collections.abc import Iterator
from enum import Enum
from typing import TypeAlias
from unicodedata import normalize

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.names import title_key

# Each inner tuple lists tags, of which a passage must have one.
Conditions: TypeAlias = tuple[tuple[str, ...], ...]


def tag(kind: str, name: str) -> str:
    """No term holds a NUL, so no query's text can name a tag."""
    return f"{kind}\0{name}"


def field_tag(key: str, value: object) -> str:
    """Values compare as text, so that `page=3` matches 3 and "3". None matches only None."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    # A Mac may save "é" as two characters, and a keyboard types one.
    key, text = normalize("NFC", key), normalize("NFC", text)
    # The length tells where the key ends, whatever it holds.
    return tag("field", f"{len(key)}:{key}" + ("" if value is None else f"={text}"))


def tags(chunk: Chunk) -> Iterator[str]:
    passage = chunk.passage
    yield field_tag("source", passage.source)
    yield field_tag("title", passage.title)
    for key, value in passage.metadata.items():
        yield tag("has", key)
        for item in value if isinstance(value, list) else [value]:
            yield field_tag(key, item)
    if title := title_key(passage.title):
        yield tag("title", title)
    for anchor in chunk.anchors:
        yield tag("anchor", anchor)
