"""From a file to its chunks."""

import hashlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from promptflow_icl.documents import ocr
from promptflow_icl.documents.chunk import Chunk, Skipped
from promptflow_icl.documents.chunking import Fit
from promptflow_icl.documents.records import read_dump, record_chunks
from promptflow_icl.documents.secrets import refuse_secret_text
from promptflow_icl.documents.sources import SourceFile, format_of
from promptflow_icl.documents.whole_files import read_outline
from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import as_data_error
from promptflow_icl.tabular.records import BadRow, read_records
from promptflow_icl.tabular.tables import read_table

_VERSION = 2  # Raise it whenever the same file would give other chunks.
_LOSSES_NAMED = 10


def readers_version() -> str:
    """An index records this, and reads its files again when it changes."""
    return f"{_VERSION}+ocr:{languages}" if (languages := ocr.languages()) else str(_VERSION)


@contextmanager
def frozen_copy(file: SourceFile, folder: Path) -> Iterator[tuple[SourceFile, str]]:
    """A private copy of the file inside `folder`, and the SHA-256 of just those bytes.

    Reading the copy gives the text that belongs to the digest, even if the file is being edited.
    """
    with tempfile.TemporaryDirectory(dir=folder) as private:
        copy = Path(shutil.copyfile(file.path, Path(private, file.path.name)))
        with copy.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        yield replace(file, path=copy), digest


def read_chunks(file: SourceFile, fit: Fit, skipped: list[Skipped]) -> Iterator[Chunk]:
    """The file's chunks. The message of a DataError is the reason that it cannot be read.

    Rows or pages that are lost from an otherwise good file are added to `skipped`.
    """
    losses: list[str] = []
    lost, chunk = 0, None

    def lose(problem: str) -> None:
        nonlocal lost
        if (lost := lost + 1) <= _LOSSES_NAMED:
            losses.append(problem)

    try:
        with as_data_error(file.path), needs_extra(f"Reading {file.name}"):
            for chunk in _read(file, fit, lose):
                yield chunk
    except DataError as error:
        reason = str(error).removeprefix(str(file.path)).lstrip(":, ").removeprefix("is ")
        raise DataError(reason) from error
    if chunk is None:
        raise DataError(losses[0] if losses else "empty: it holds no text.")
    if lost > len(losses):
        losses.append(f"{lost - len(losses):,} more rows could not be read.")
    skipped += (Skipped(file.name, problem) for problem in losses)


def _read(file: SourceFile, fit: Fit, lose: BadRow) -> Iterator[Chunk]:
    streamed = {"table": read_table, "records": read_records, "dump": read_dump}
    if (kind := format_of(file.path)) in streamed:
        rows = streamed[kind](file.path, lose)
        return _with_unique_ids(record_chunks(rows, file.name, fit, lose))
    outline = read_outline(file.path, kind)
    texts = (f"{section.heading}\n{section.text}" for section in outline.sections)
    for text in chain(texts, [outline.title, str(outline.metadata)]):
        refuse_secret_text(text)
    for problem in outline.unread:
        lose(problem)
    chunks = outline.chunks(file.name, fit)
    if not outline.records:
        return chunks
    return _with_unique_ids(chain(chunks, record_chunks(outline.records, file.name, fit, lose)))


def _with_unique_ids(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A repeated id becomes "id~2". Ids are kept in a temporary file, as there may be millions."""
    count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:
        seen.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, n) WITHOUT ROWID")
        for chunk in chunks:
            id = chunk.passage.id
            while (times := seen.execute(count, (id,)).fetchone()[0]) > 1:
                id = f"{id}~{times}"
            if id != chunk.passage.id:
                chunk = replace(chunk, passage=replace(chunk.passage, id=id))
            yield chunk
