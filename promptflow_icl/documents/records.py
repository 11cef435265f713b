"""Rows and records as passages, with the layouts of BEIR, DPR, SQuAD and HotpotQA's Wikipedia."""

import bz2
import json
import math
import re
import tarfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.documents.chunking import Fit, repeatable, split_passage, split_with_offsets
from promptflow_icl.documents.link_keys import wiki_key
from promptflow_icl.documents.outline import keys_by_piece
from promptflow_icl.documents.secrets import refuse_secret_fields, refuse_secret_text
from promptflow_icl.errors import DataError
from promptflow_icl.plain import SURROGATE
from promptflow_icl.tabular.records import BadRow, column_key, json_lines
from promptflow_icl.types import Passage

MAX_NESTING = 100

_TEXT_COLUMNS = (
    *("text", "content", "contents", "page_content", "body", "passage", "paragraph"),
    *("paragraph_text", "context", "abstract"),
)
_PROSE_COLUMNS = (*_TEXT_COLUMNS, "summary", "description")
_TITLE_COLUMNS = ("headline", "subject", "name")
_ID_COLUMNS = ("id", "doc_id", "docid", "pid")
_HREF = re.compile(r'<a href="([^"]*)"')
_MAX_FILTER_CHARS = 200


def record_chunks(
    rows: Iterable[tuple[str, Any]], name: str, fit: Fit, lose: BadRow
) -> Iterator[Chunk]:
    records = ((place, record) for place, row in rows for record in _unwrap(row))
    for number, (place, record) in enumerate(records, 1):
        try:
            fields = record if isinstance(record, dict) else {"text": record}
            fields = json_safe({k: v for k, v in fields.items() if not k.startswith("charoffset")})
            refuse_secret_text(str(fields))
            found = _chunks_of(fields, name, number, fit)
        except DataError as error:
            lose(f"{place}: {error}")
        else:
            refuse_secret_fields(fields)
            yield from found


def read_dump(path: Path, lose: BadRow) -> Iterator[tuple[str, Any]]:
    """The records of a .tar.bz2 of wiki_NN.bz2 files, read in one pass with nothing unpacked."""
    try:
        with tarfile.open(path, "r:bz2") as archive:
            for member in archive:
                if not member.isfile() or not (packed := archive.extractfile(member)):
                    continue
                if not re.fullmatch(r"(.*/)?wiki_\d+\.bz2", member.name):
                    lose(f"{member.name!r} is not part of a Wikipedia dump. Unpack the archive.")
                    continue
                yield from _dump_part(packed, member.name, lose)
    except tarfile.TarError as error:
        raise DataError(f"cut short or damaged: {error}.") from error


def _dump_part(packed: IO[bytes], name: str, lose: BadRow) -> Iterator[tuple[str, Any]]:
    with bz2.open(packed, "rt", encoding="utf-8") as file:
        for place, record in json_lines(file, lambda problem: lose(f"{name}, {problem}")):
            yield f"{name}, {place}", record


def json_safe(value: Any, depth: int = 0) -> Any:
    """The value in JSON's own types, with text that can be written as UTF-8."""
    if isinstance(value, str):
        return value if value.isascii() else SURROGATE.sub("\ufffd", value)
    if depth > MAX_NESTING:
        raise DataError(f"nested too deeply: the limit is {MAX_NESTING} levels.")
    if isinstance(value, dict):
        return {json_safe(str(key)): json_safe(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item, depth + 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, int) else str(value)


def _column(fields: dict[str, Any], names: tuple[str, ...]) -> str | None:
    """The first of `names` that holds a value, else that is there, in the record's spelling."""
    present = _matching_keys(tuple(fields), names)
    for key in present:
        if fields[key] not in (None, ""):
            return key
    return present[0] if present else None


@lru_cache(maxsize=32)
def _matching_keys(keys: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    return [key for name in names for key in keys if column_key(key) == name]


def _unwrap(row: Any) -> Iterator[Any]:
    """The records inside {"data": [...]}, a SQuAD article or an {id: record} map; else the row."""
    if not isinstance(row, dict) or _column(row, _TEXT_COLUMNS):
        yield row
        return
    values = list(row.values())
    lists = [key for key, value in row.items() if isinstance(value, list) and value]
    inner: list[Any] = row[lists[0]] if len(lists) == 1 else [None]
    if all(isinstance(item, dict) for item in inner) and (
        _column(inner[0], (*_TEXT_COLUMNS, "paragraphs")) or len(row) == 1
    ):
        shared = repeatable({key: value for key, value in row.items() if key != lists[0]})
        if lists == ["paragraphs"] and isinstance(shared.get("title"), str):
            shared["title"] = shared["title"].replace("_", " ")
        for item in inner:
            # SQuAD's questions and answers are labels, which must not be found by a search.
            yield from _unwrap({key: v for key, v in (shared | item).items() if key != "qas"})
    elif values and all(
        isinstance(value, dict) and _column(value, _TEXT_COLUMNS) for value in values
    ):
        yield from ({"id": key} | value for key, value in row.items())
    else:
        yield row


def _chunks_of(record: dict[str, Any], name: str, number: int, fit: Fit) -> list[Chunk]:
    fields: Any = dict(record)
    id, title, text = (
        fields.pop(_column(fields, n), None) for n in (_ID_COLUMNS, ("title",), _TEXT_COLUMNS)
    )
    if isinstance(id, float) and id.is_integer():
        id = int(id)  # As pandas saves a column of numbers that has a gap.
    if isinstance(text, str):
        # A paper's abstract is searched with its body.
        beside = [
            key
            for key in _matching_keys(tuple(fields), _PROSE_COLUMNS)
            if isinstance(fields[key], str)
        ]
        # In an FAQ the answer is content. In a data set it is a label, which stands in the text.
        if (answer := _column(fields, ("answer",))) and _as_text(fields[answer]) not in text:
            beside += _matching_keys(tuple(fields), ("question", "answer"))
        parts = (_as_text(fields[key]) for key in beside)
        text = "\n\n".join([*(part for part in parts if part not in text), text])
        if not title and (named := _column(fields, _TITLE_COLUMNS)):
            title = fields[named]
    linked = fields.pop("text_with_links", None)
    if isinstance(fields.get("metadata"), dict):
        fields = fields.pop("metadata") | fields
    # A filter would miss a value with a stray space.
    fields = {key: v.strip() if isinstance(v, str) else v for key, v in fields.items()}
    passage = Passage(
        id=_as_text(id).strip() or f"{name}:{number}",
        title=_as_text(title).strip(),
        text=_as_text(text),
        source=name,
        metadata=fields,
    )
    if text and isinstance(text, list) and all(isinstance(sentence, str) for sentence in text):
        return _sentence_chunks(passage, text, linked, fit)
    if not passage.text.strip():
        filled = {key: shown for key, value in fields.items() if (shown := _as_text(value).strip())}
        # Short values can be filtered on. Long ones would be copied into every piece.
        labels = {
            key: v for key, v in fields.items() if len(filled.get(key, "")) <= _MAX_FILTER_CHARS
        }
        lines = "\n".join(f"{key}: {shown}" for key, shown in filled.items())
        # A title alone stands for a record whose text column is empty, as in some BEIR sets.
        if text is None or not passage.title:
            passage = replace(passage, text=lines, metadata=labels)
    if not str(passage):
        raise DataError("it holds no text.")
    return split_passage(passage, fit)


def _as_text(value: Any) -> str:
    if value is None or value in ([], {}):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _sentence_chunks(passage: Passage, sentences: list[str], linked: Any, fit: Fit) -> list[Chunk]:
    """HotpotQA names its evidence by sentence number, so each piece says where they start."""
    sentences = [sentence.strip() for sentence in sentences]
    text = " ".join(filter(None, sentences))
    lengths = (len(sentence) + bool(sentence) for sentence in sentences[:-1])
    starts = [min(start, len(text)) for start in accumulate(lengths, initial=0)]
    pieces = split_with_offsets(replace(passage, text=text), fit, starts)
    links = keys_by_piece(
        pieces,
        (
            (starts[min(index, len(starts) - 1)], wiki_key(unquote(href)))
            for index, sentence in enumerate(linked if isinstance(linked, list) else [])
            for href in _HREF.findall(str(sentence))
        ),
    )
    firsts = [bisect_left(starts, offset) for _, offset in pieces] + [len(starts)]
    found: list[Chunk] = []
    for index, (piece, offset) in enumerate(pieces):
        first, end = firsts[index], firsts[index + 1]
        metadata = {**piece.metadata, "sentence_starts": [at - offset for at in starts[first:end]]}
        if first:
            metadata["first_sentence"] = first
        anchors = (wiki_key(passage.title),) if passage.title and not found else ()
        found.append(Chunk(replace(piece, metadata=metadata), anchors, links[index]))
    return found
