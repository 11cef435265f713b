"""What a build reads, files or passages in memory, and what it can keep from the last build."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from stat import S_IROTH
from typing import IO

from promptflow_icl.documents import read_chunks
from promptflow_icl.documents.chunk import Chunk, Skipped
from promptflow_icl.documents.chunking import Fit, split_passage
from promptflow_icl.documents.sources import SourceFile, find_files
from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.index.manifest import Manifest
from promptflow_icl.index.moving import locate_sources
from promptflow_icl.index.recipe import Recipe
from promptflow_icl.index.store import Store, StoredFile, StoreWriter
from promptflow_icl.progress import progress
from promptflow_icl.types import Passage


class Files:
    """The files under a recipe's sources, as they are now."""

    def __init__(self, recipe: Recipe) -> None:
        self._sources = [Path(source) for source in recipe.sources]
        self._files, self._unlisted = find_files(self._sources)
        roots = [source.resolve() if source.is_dir() else source for source in self._sources]
        found = Counter(place for file in self._files for place in (file.path, *file.path.parents))
        self.counts = [found[root] for root in roots]

    @property
    def private(self) -> bool:
        """Whether other users cannot read some of them, and so must not read a copy."""
        places = {*self._sources, *(p for f in self._files for p in (f.path, f.path.parent))}
        return any(place.exists() and not place.stat().st_mode & S_IROTH for place in places)

    def compare(self, folder: Path, old: Manifest | None, stored: dict[str, StoredFile]) -> bool:
        """Note what the old index has of these files, and tell whether it has just them."""
        if old is not None:
            had = dict(zip(locate_sources(folder, old, stored), old.files, strict=False))
            for source, count in zip(self._sources, self.counts, strict=True):
                if not count and (had.get(str(source)) or (old.passages and not self._files)):
                    raise IndexUnusable(
                        f"{source} has no files to index. Is its drive mounted? The index is "
                        "unchanged. If they are gone for good, build without this source."
                    )
        self._stored = stored
        self._skipped = {item.source: item for item in self._unlisted}
        # Each file's digest, and the file itself unless it cannot be read now.
        self._plan: dict[str, tuple[str, SourceFile | None]] = {}
        with progress("Checking files", len(self._files)) as advance:
            for file in self._files:
                try:
                    with file.path.open("rb") as content:
                        digest = hashlib.file_digest(content, "sha256").hexdigest()
                    self._plan[file.name] = digest, file
                except OSError as error:
                    self._keep(file.name, Skipped(file.name, str(error.strerror)))
                advance(1)
        for item in self._unlisted:
            if item.source.endswith("/"):
                for name in stored:
                    if name.startswith(item.source) and name not in self._plan:
                        self._keep(name, item)
        planned = [(name, digest) for name, (digest, _) in self._plan.items()]
        return planned == [(name, file.digest) for name, file in stored.items()]

    def _keep(self, name: str, why: Skipped) -> None:
        """A file that cannot be read now is not a deleted one."""
        if name in self._stored:
            self._plan[name] = self._stored[name].digest, None
            why = replace(why, reason=f"{why.reason.rstrip('.')}; its earlier passages are kept")
        self._skipped[why.source] = why

    def skipped(self, stored: dict[str, StoredFile]) -> list[Skipped]:
        return [*self._skipped.values(), *(s for file in stored.values() for s in file.skipped)]

    def write(self, writer: StoreWriter, fit: Fit, old: Store | None, rechunk: bool) -> None:
        # One file may be a whole corpus, and then its passages are what shows progress.
        alone = len(self._plan) == 1
        with progress("Reading", None if alone else len(self._plan)) as advance:
            writer.on_progress = advance if alone else None
            for name, (digest, file) in list(self._plan.items()):
                known, read = self._stored.get(name), None
                if file is not None and (rechunk or known is None or known.digest != digest):
                    read = self._read(writer, file, digest, fit)
                if read is None and known is not None and old is not None:
                    # Chunks of another size are kept only until the file can be read again.
                    rows = writer.add(old.chunks(known.rows))
                    read = StoredFile("" if rechunk else known.digest, rows, known.skipped)
                if read is not None:
                    writer.record(name, read)
                advance(1)

    def _read(
        self, writer: StoreWriter, file: SourceFile, digest: str, fit: Fit
    ) -> StoredFile | None:
        skipped: list[Skipped] = []
        try:
            rows = writer.add(read_chunks(file, fit, skipped))
        except DataError as error:
            failure = Skipped(file.name, str(error))
            if _failed_to_read(error):
                self._keep(file.name, failure)
                return None
            return StoredFile(digest, range(0), (failure,))
        return StoredFile(digest, rows, tuple(skipped))


def _failed_to_read(error: BaseException | None) -> bool:
    """Whether the system is at fault, and not the file's content."""
    while error is not None and not (isinstance(error, OSError) and error.errno):
        error = error.__cause__
    return error is not None


class Passages:
    """Passages given in memory. They are the user's own units, so most stay whole."""

    def __init__(self, passages: Iterable[Passage], spool: IO[bytes], windows: int) -> None:
        # They may come only once, and no model should load before they prove to be new.
        self._spool, self._windows = spool, windows
        self.counts: list[int] = []
        digest = hashlib.sha256()
        for number, passage in enumerate(passages, 1):
            line = _line(passage, number)
            digest.update(line)
            spool.write(line)
        self._digest = digest.hexdigest()

    def compare(self, folder: Path, old: Manifest | None, stored: dict[str, StoredFile]) -> bool:
        return [file.digest for file in stored.values()] == [self._digest]

    def skipped(self, stored: dict[str, StoredFile]) -> list[Skipped]:
        return []

    def write(self, writer: StoreWriter, fit: Fit, old: Store | None, rechunk: bool) -> None:
        writer.record("", StoredFile(self._digest, writer.add(self._chunks(fit))))

    def _chunks(self, fit: Fit) -> Iterator[Chunk]:
        limit = self._windows * fit.max_tokens
        self._spool.seek(0)
        for line in self._spool:
            id, title, text, source, metadata = json.loads(line)
            passage = Passage(id=id, title=title, text=text, source=source, metadata=metadata)
            # A text has no more tokens than bytes, so most need no counting.
            if len(line) <= limit or fit.count_tokens(str(passage)) <= limit:
                yield Chunk(passage)
            else:
                yield from split_passage(passage, fit)


def _line(passage: Passage, number: int) -> bytes:
    if not isinstance(passage, Passage):
        raise DataError(
            f"Item {number} is {type(passage).__name__}. Give all paths or all Passages."
        )
    fields = [str(passage.id), passage.title, passage.text, passage.source]
    if not all(isinstance(field, str) for field in fields):
        raise DataError(f"Passage {number}: its title, text and source must be strings.")
    try:
        return json.dumps([*fields, dict(passage.metadata)]).encode() + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(f"Passage {number}: its metadata must be JSON values ({error}).") from error
