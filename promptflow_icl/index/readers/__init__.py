"""From a file to its chunks."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import BadRow, naming, read_records, read_text
from promptflow_icl.index.chunking import Fit
from promptflow_icl.index.document import Chunk, Skipped
from promptflow_icl.index.readers import records
from promptflow_icl.index.readers.outline import Outline, Section
from promptflow_icl.index.sources import SourceFile, format_of
from promptflow_icl.tables import read_table

# For the formats that are read whole. The others are streamed, with a limit for each record.
MAX_MEGABYTES = {"text": 50, "html": 20, "markdown": 20, "rst": 2, "docx": 200, "pdf": 500}
_LOSSES_NAMED = 10


def read_chunks(
    file: SourceFile, fit: Fit, skip: Callable[[Skipped], None] | None = None
) -> Iterator[Chunk]:
    """The file's chunks. The message of a DataError is the reason that it cannot be read.

    Rows or pages that are lost from an otherwise good file go to `skip` after the last chunk.
    Without `skip`, they are a DataError too.
    """
    losses: list[str] = []
    lost = chunks = 0

    def lose(problem: str) -> None:
        nonlocal lost
        lost += 1
        if lost <= _LOSSES_NAMED:
            losses.append(problem)

    try:
        with naming(file.path), needs_extra(f"Reading {file.name}"):
            for chunk in _with_unique_ids(_read(file, fit, lose)):
                chunks += 1
                yield chunk
    except DataError as error:
        reason = str(error).removeprefix(str(file.path)).lstrip(":, ").removeprefix("is ")
        raise DataError(reason) from error
    if not chunks or (losses and not skip):
        raise DataError(losses[0] if losses else "empty: it holds no text.")
    if lost > len(losses):
        losses.append(f"{lost - len(losses):,} more rows could not be read.")
    if skip:
        for problem in losses:
            skip(Skipped(file.name, problem))


def _read(file: SourceFile, fit: Fit, lose: BadRow) -> Iterator[Chunk]:
    match kind := format_of(file.path):
        case None:
            raise DataError(f"unsupported file type ({file.path.suffix or 'no suffix'}).")
        case "table":
            return records.chunks(read_table(file.path, lose), file.name, fit, lose)
        case "records":
            return records.chunks(read_records(file.path, lose), file.name, fit, lose)
        case "dump":
            return records.chunks(records.read_dump(file.path, lose), file.name, fit, lose)
    if (size := file.path.stat().st_size) > MAX_MEGABYTES[kind] * 10**6:
        raise DataError(
            f"too large: {size / 10**6:,.1f} MB, and the limit for this format is "
            f"{MAX_MEGABYTES[kind]} MB. Split it."
        )
    return _outline(file, kind, lose).chunks(file.name, fit) if size else iter(())


def _outline(file: SourceFile, kind: str, lose: BadRow) -> Outline:
    # Each format's libraries load only when a file needs them.
    if kind in ("pdf", "docx"):
        from promptflow_icl.index.readers import office

        return office.read_pdf(file.path, lose) if kind == "pdf" else office.read_docx(file.path)
    if kind == "html":
        from promptflow_icl.index.readers import html

        return html.read_page(file.path)
    text = read_text(file.path)
    if text.count("\0") > len(text) / 10:
        raise DataError("not UTF-8 text: it is full of zero bytes. Save it as UTF-8.")
    text = "\n".join(line.rstrip() for line in text.replace("\0", " ").split("\n"))
    if kind == "text":
        return Outline([Section(text=text.strip("\n"))])
    from promptflow_icl.index.readers import markup

    return markup.read_markdown(text) if kind == "markdown" else markup.read_rst(text)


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
