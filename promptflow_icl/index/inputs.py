"""What a build reads, files or passages in memory, and what it can keep from the last build."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from promptflow_icl.documents.chunk import Chunk, Skipped
from promptflow_icl.documents.chunking import Fit, split_passage
from promptflow_icl.documents.reading import frozen_copy, read_chunks, readers_version
from promptflow_icl.documents.sources import SourceFile, find_files
from promptflow_icl.errors import DataError
from promptflow_icl.index.errors import SourceUnavailable
from promptflow_icl.index.layout import StoredFile, StoredFiles, row_ranges
from promptflow_icl.index.manifest import Manifest
from promptflow_icl.index.next_state import NextState
from promptflow_icl.index.originals import DIGEST_LENGTH, digest_and_stamp, locate_sources
from promptflow_icl.index.recipe import Recipe
from promptflow_icl.index.store import decode, encode
from promptflow_icl.progress import progress
from promptflow_icl.types import Passage

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = (
    "Is its drive mounted? The index is unchanged. If the files are gone for good, build without "
    "this source."
)


class Files:
    """The files under a recipe's sources, as they are now."""

    def __init__(self, recipe: Recipe, old: Manifest | None) -> None:
        self._sources = [Path(source) for source in recipe.sources]
        try:
            self._files, self._unlisted = find_files(self._sources)
        except DataError as error:
            if old is None:
                raise
            raise SourceUnavailable(f"{error} {_ADVICE}") from error
        paths = [f"{file.path}{os.sep}" for file in self._files]
        roots = [source.resolve() if source.is_dir() else source for source in self._sources]
        prefixes = [str(root).rstrip(os.sep) + os.sep for root in roots]
        self.counts = [sum(path.startswith(prefix) for path in paths) for prefix in prefixes]
        self.readers = readers_version()
        # The permissions of the group, or of others, if a file that was read is closed to them.
        self.closed_to = 0

    def compare(self, folder: Path, old: Manifest | None, stored: StoredFiles) -> bool:
        """Note what the old index has of these files, and tell whether it has just them."""
        if old is not None:
            had = dict(zip(locate_sources(folder, old, stored), old.files, strict=False))
            for source, count in zip(self._sources, self.counts, strict=True):
                if not count and (had.get(str(source)) or (old.passages and not self._files)):
                    raise SourceUnavailable(f"{source} has no files to index. {_ADVICE}")
        self._stored = stored
        self._skipped = {item.source: item for item in self._unlisted}
        # Each file's digest and stamp, and the file itself unless it cannot be read now.
        self._plan: dict[str, tuple[str, str, SourceFile | None]] = {}
        with progress("Checking files", len(self._files)) as advance:
            for file in self._files:
                try:
                    self._plan[file.name] = (
                        *digest_and_stamp(file.path, stored.get(file.name)),
                        file,
                    )
                except OSError as error:
                    self._keep(file.name, Skipped(file.name, str(error.strerror)))
                advance(1)
        for item in self._unlisted:
            if item.source.endswith("/"):
                for name in stored:
                    if name.startswith(item.source) and name not in self._plan:
                        self._keep(name, item)
        planned = {name: digest for name, (digest, _, _) in self._plan.items()}
        return planned == {name: file.digest for name, file in stored.items()}

    def _keep(self, name: str, why: Skipped) -> None:
        """A file that cannot be read now is not a deleted one."""
        if name in self._stored:
            self._plan[name] = self._stored[name].digest, "", None
            why = replace(why, reason=f"{why.reason.rstrip('.')}; its earlier passages are kept")
        self._skipped[why.source] = why

    def skipped(self, stored: StoredFiles) -> list[Skipped]:
        return [*self._skipped.values(), *(s for file in stored.values() for s in file.skipped)]

    def write(self, state: NextState, fit: Fit, scratch: Path, rechunk: bool) -> StoredFiles:
        written, old_rows = {}, row_ranges(self._stored)
        # One file may be a whole corpus, and then its passages are what shows progress.
        alone = len(self._plan) == 1
        with progress("Reading", None if alone else len(self._plan)) as advance:
            state.on_progress = advance if alone else None
            for name, (digest, stamp, file) in sorted(self._plan.items()):
                known, read = self._stored.get(name), None
                if file is not None and (rechunk or known is None or known.digest != digest):
                    state.replace(old_rows.get(name, range(0)))
                    read = self._read(state, file, fit, scratch)
                if read is None and known is not None:
                    state.keep(old_rows[name])
                    # Chunks of another size are kept only until the file can be read again.
                    read = known._replace(digest="") if rechunk else known
                if read is not None:
                    written[name] = read._replace(stamp=stamp if read.digest == digest else "")
                advance(1)
        return written

    def _read(
        self, state: NextState, file: SourceFile, fit: Fit, scratch: Path
    ) -> StoredFile | None:
        """Add the file's chunks. None means that the system is at fault, and not its content."""
        skipped: list[Skipped] = []
        try:
            mode = file.path.stat().st_mode
            with frozen_copy(file, scratch) as (copy, digest):
                count = state.add(read_chunks(copy, fit, skipped))
        except (DataError, OSError) as error:
            if (cause := _system_error(error)) is None:
                return StoredFile(digest[:DIGEST_LENGTH], "", 0, (Skipped(file.name, str(error)),))
            if cause.errno in _DISK_FULL:
                raise cause from None
            self._keep(file.name, Skipped(file.name, str(cause.strerror or cause)))
            return None
        self.closed_to |= 0 if mode & stat.S_IRGRP else stat.S_IRWXG
        self.closed_to |= 0 if mode & stat.S_IROTH else stat.S_IRWXO
        return StoredFile(digest[:DIGEST_LENGTH], "", count, tuple(skipped))


def _system_error(error: BaseException | None) -> OSError | None:
    if isinstance(error, OSError):
        return error
    # A library may raise OSError for a file's content, and gives that no errno.
    while error is not None and not (isinstance(error, OSError) and error.errno):
        error = error.__cause__
    return error


class Passages:
    """Passages given in memory. They are the user's own units, so most stay whole."""

    readers, closed_to = "", 0

    def __init__(self, passages: Iterable[Passage], scratch: Path, windows: int) -> None:
        # They may come only once, and no model should load before they prove to be new.
        self._spool, self._windows = scratch / "given.jsonl", windows
        self.counts: list[int] = []
        digest = hashlib.sha256()
        with self._spool.open("wb") as spool:
            for number, passage in enumerate(passages, 1):
                digest.update(line := _line(passage, number))
                spool.write(line)
        self._digest = digest.hexdigest()[:DIGEST_LENGTH]

    def compare(self, folder: Path, old: Manifest | None, stored: StoredFiles) -> bool:
        self._old_rows = range(sum(file.passages for file in stored.values()))
        return [file.digest for file in stored.values()] == [self._digest]

    def skipped(self, stored: StoredFiles) -> list[Skipped]:
        return []

    def write(self, state: NextState, fit: Fit, scratch: Path, rechunk: bool) -> StoredFiles:
        limit = self._windows * fit.max_tokens
        state.replace(self._old_rows)
        with self._spool.open("rb") as spool:
            for line in spool:
                if rechunk or not state.reuse(line):
                    passage = (chunk := decode(line)).passage
                    # A text has no more tokens than bytes, so most need no counting.
                    fits = len(line) <= limit or fit.count_tokens(str(passage)) <= limit
                    state.add([chunk] if fits else split_passage(passage, fit))
        self._spool.unlink()
        return {"": StoredFile(self._digest, "", len(state))}


def _line(passage: Passage, number: int) -> bytes:
    if not isinstance(passage, Passage):
        raise DataError(
            f"Item {number} is {type(passage).__name__}. Give all paths or all Passages."
        )
    if not all(isinstance(field, str) for field in (passage.title, passage.text, passage.source)):
        raise DataError(f"Passage {number}: its title, text and source must be strings.")
    try:
        return encode(Chunk(passage))
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(f"Passage {number}: its metadata must be JSON values ({error}).") from error
